//! The most that a call can cost, paid before it is made.

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};

use super::budget::{spend_memory, spend_time};
use super::measure::{ITEM_BYTES, check_count, check_storable, measure};
use super::{check_size, operators};
use crate::prompt::python_text::to_text;

/// A tuple or a short list, with its place in another list.
const GROUP_BYTES: usize = 4 * ITEM_BYTES;

/// The largest float, written without an exponent.
const MAX_NUMBER_BYTES: usize = 320;

/// What a call does with its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Looks inside neither the value nor the other arguments.
    Glance,
    /// Looks up a key.
    Get,
    /// Reads everything once. Its result is a few times that size at most, or checks its own size.
    Read,
    /// Like `Read`, but turns its value into text with no limit of its own.
    Print,
    /// Reads the other arguments again for each item.
    Visit,
    /// Compares items with each other, copying their keys.
    Sort,
    /// Makes a pair or an entry of each item.
    Pair,
    /// Makes or fills lists, as its first argument says.
    Group,
    /// Copies the total so far for each item.
    Sum,
    Split,
    Strip,
    Replace,
    Format,
}

pub fn pay(state: &mut State, kind: Kind, value: &Value, rest: &[Value]) -> Result<(), Error> {
    match (kind, rest.first()) {
        _ if rest.iter().any(Value::is_kwargs) => {}
        (Kind::Glance, _) => return Ok(()),
        (Kind::Get, Some(key)) => return operators::index(state, value, key),
        _ => {}
    }
    let size = measure(state, value)?;
    let (mut others, mut largest_other) = (0, MAX_NUMBER_BYTES);
    for argument in rest {
        // The result may hold it.
        if !argument.is_kwargs() {
            check_storable(argument)?;
        }
        let bytes = measure(state, argument)?.bytes;
        (others, largest_other) = (others + bytes, largest_other.max(bytes));
    }
    spend_time(state, size.bytes + others)?;

    let items = || check_count(value.len().unwrap_or(0));
    let text = |at: usize| rest.get(at).map(to_text).transpose().map(Option::unwrap_or_default);
    match kind {
        Kind::Glance | Kind::Get | Kind::Read => Ok(()),
        Kind::Print => to_text(value).map(drop),
        Kind::Visit => spend_time(state, items()?.saturating_mul(ITEM_BYTES + others)),
        Kind::Sort => {
            // `attribute` may list several keys.
            let keys = 1 + to_text(&rest.into())?.matches(',').count();
            let each = (GROUP_BYTES + size.largest_item + others).saturating_mul(keys);
            spend_memory(state, items()?.saturating_mul(each))
        }
        Kind::Pair => spend_memory(state, (items()? + 1) * GROUP_BYTES),
        Kind::Group => {
            let count = check_count(rest.first().and_then(Value::as_usize).unwrap_or(0))?;
            spend_memory(state, (items()? + count) * GROUP_BYTES)
        }
        Kind::Sum => {
            let joins = size.largest_item > ITEM_BYTES || others > ITEM_BYTES;
            spend_time(state, items()?.saturating_mul(if joins { size.bytes + others } else { 0 }))
        }
        Kind::Split => {
            let whole = to_text(value)?;
            let pieces = match rest.first().and_then(Value::as_str) {
                Some(separator) => whole.matches(separator).count(),
                None => whole.matches(char::is_whitespace).count(),
            };
            spend_memory(state, size.bytes + check_count(pieces)? * ITEM_BYTES)
        }
        Kind::Strip => spend_time(state, size.bytes.saturating_mul(text(0)?.len())),
        Kind::Replace => {
            let (whole, old, new) = (to_text(value)?, text(0)?, text(1)?);
            let growth = new.len().saturating_sub(old.len());
            check_size(whole.len() + whole.matches(&*old).count().saturating_mul(growth))
        }
        Kind::Format => {
            let pattern =
                if value.kind() == ValueKind::String { to_text(value)? } else { "".into() };
            let fields = pattern.matches(['{', '%']).count();
            check_size(fields.saturating_mul(largest_other).saturating_add(widths(&pattern)) / 2)
        }
    }
}

/// The sum of the numbers that could be a width or a precision, as in `%-8.3f` or `{:>8.3f}`.
fn widths(pattern: &str) -> usize {
    let is_specifier =
        |character: char| character.is_ascii_digit() || "+- #.,_".contains(character);
    let (mut total, mut start) = (0usize, 0);
    for (end, delimiter) in pattern.match_indices(|c| !is_specifier(c)).chain([(pattern.len(), "")])
    {
        let closes_field = pattern[end..].chars().take(2).any(|character| character == '}');
        if closes_field || pattern[..start].ends_with(['%', ')']) {
            let numbers = pattern[start..end].split(|character: char| !character.is_ascii_digit());
            for number in numbers.filter(|number| !number.is_empty()) {
                total = total.saturating_add(number.parse().unwrap_or(usize::MAX));
            }
        }
        start = end + delimiter.len();
    }
    total
}
