//! The guards of operators and literals.

use minijinja::value::{Rest, Tuple, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value};

use super::budget::{keep, settle, spend_memory, spend_time};
use super::measure::{ITEM_BYTES, check_count, check_storable, measure};
use super::{calls, check_size, refusal};
use crate::prompt::markup;

pub const ADDENDS: &str = "$addends";
pub const COMPARE: &str = "$compare";
pub const ENCLOSE: &str = "$enclose";
pub const INDEX: &str = "$index";
pub const IS_NOT_TEXT: &str = "$is_not_text";
/// Passes if the value is lazy, and so needs [`SETTLE`].
pub const KEEP: &str = "$keep";
pub const MAP: &str = "$map";
pub const NEST: &str = "$nest";
pub const REPEAT: &str = "$repeat";
pub const SCAN: &str = "$scan";
pub const SEARCH: &str = "$search";
pub const SETTLE: &str = "$settle";
pub const SLICE: &str = "$slice";
pub const STORE: &str = "$store";
pub const TO_TEXT: &str = "$to_text";

/// What minijinja may allocate when a macro captures a variable.
const CLOSURE_BYTES: usize = 512;

type PairGuard = fn(&mut State, &Value, &Value) -> Result<(), Error>;

pub fn install(environment: &mut Environment) {
    let pair_guards: [(_, PairGuard); 4] =
        [(COMPARE, compare), (INDEX, index), (REPEAT, repeat), (SEARCH, search)];
    for (name, guard) in pair_guards {
        environment.add_filter(name, move |state: &mut State, left: Value, right: Value| {
            guard(state, &left, &right).map(|()| Value::from(Tuple::from([right, left])))
        });
    }
    environment.add_filter(ADDENDS, addends);
    environment.add_filter(MAP, map);
    environment.add_filter(SETTLE, settle);
    // Passing through a filter is enough: minijinja charges for the string that is sliced.
    environment
        .add_filter(SLICE, |operands: Rest<Value>| Value::from_iter(operands.0.into_iter().rev()));
    environment.add_filter(TO_TEXT, |state: &mut State, value: Value| {
        calls::filter(state, "string", &[value])
    });
    environment
        .add_test(ENCLOSE, |state: &mut State, _: &Value| spend_memory(state, CLOSURE_BYTES));
    environment.add_test(IS_NOT_TEXT, |value: &Value| value.kind() != ValueKind::String);
    environment.add_test(KEEP, |state: &mut State, value: &Value| {
        keep(state, value).map(|()| value.kind() == ValueKind::Iterable)
    });
    environment.add_test(NEST, nest);
    environment.add_test(SCAN, scan);
    environment.add_test(STORE, check_storable);
    // Replaced because `select` and its like can call it too.
    environment.add_test("in", |state: &mut State, needle: &Value, haystack: &Value| {
        search(state, needle, haystack)?;
        minijinja::tests::is_in(state, needle, haystack)
    });
}

/// Escapes a string that is added to a safe one. Like a pair guard, it gives the top one first.
fn addends(left: Value, right: Value) -> Result<Value, Error> {
    let are_text = left.as_str().is_some() && right.as_str().is_some();
    let pair = if are_text && (left.is_safe() || right.is_safe()) {
        [markup::escape(&right)?, markup::escape(&left)?]
    } else {
        [right, left]
    };
    Ok(Tuple::from(pair).into())
}

fn compare(state: &mut State, left: &Value, right: &Value) -> Result<(), Error> {
    if left.as_object().is_none() || right.as_object().is_none() {
        return spend_time(state, 0);
    }
    let bytes = measure(state, left)?.bytes + measure(state, right)?.bytes;
    spend_time(state, bytes)
}

pub fn search(state: &mut State, needle: &Value, haystack: &Value) -> Result<(), Error> {
    compare(state, needle, haystack)?;
    let is_list = matches!(haystack.kind(), ValueKind::Seq | ValueKind::Iterable);
    let comparisons = if is_list { haystack.len().unwrap_or(0) } else { 1 };
    let bytes = measure(state, needle)?.bytes - ITEM_BYTES;
    spend_time(state, bytes.saturating_mul(comparisons))
}

/// A map hashes the whole key.
pub fn index(state: &mut State, _: &Value, key: &Value) -> Result<(), Error> {
    let bytes = measure(state, key)?.bytes;
    spend_time(state, bytes)
}

fn repeat(_: &mut State, left: &Value, right: &Value) -> Result<(), Error> {
    for (repeated, times) in [(left, right), (right, left)] {
        let times = i128::try_from(times.clone()).unwrap_or(0).clamp(0, u32::MAX.into()) as usize;
        match repeated.as_str() {
            Some(text) => check_size(text.len().saturating_mul(times))?,
            None => _ = check_count(repeated.len().unwrap_or(0).saturating_mul(times))?,
        }
    }
    Ok(())
}

/// Pays for one pass over the characters of a string or the keys of a map.
fn scan(state: &mut State, value: ValueOrKwargs) -> Result<(), Error> {
    let value = value.into_value();
    let keys = if value.kind() == ValueKind::Map { value.len().unwrap_or(0) } else { 0 };
    spend_time(state, value.as_str().map_or(2 * keys * ITEM_BYTES, str::len))
}

/// Checks a new container.
fn nest(state: &mut State, container: &Value) -> Result<(), Error> {
    measure(state, container)?;
    spend_memory(state, (container.len().unwrap_or(0) + 2) * ITEM_BYTES)
}

/// Builds a map from its keys and values in turn.
fn map(state: &mut State, parts: &Value) -> Result<Value, Error> {
    nest(state, parts)?;
    let parts: Vec<_> = parts.try_iter()?.collect();
    if parts.iter().step_by(2).any(|key| key.as_object().is_some()) {
        return Err(refusal("a key must be a string or a number"));
    }
    Ok(Value::from_pairs(parts.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone()))))
}
