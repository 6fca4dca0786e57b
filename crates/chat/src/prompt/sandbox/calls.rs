//! The guards of filters, methods, tests and functions.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value, functions};

use super::budget::settle;
use super::complexity::MAX_NAMES;
use super::prices::{Kind, pay};
use super::refusal;

pub const FILTER: &str = "$filter";
pub const METHOD: &str = "$method";
pub const TEST: &str = "$test";

/// Tests that do not look inside their value.
pub const TYPE_TESTS: [&str; 13] = [
    "boolean",
    "defined",
    "false",
    "float",
    "integer",
    "iterable",
    "mapping",
    "none",
    "number",
    "sequence",
    "string",
    "true",
    "undefined",
];

type Guard = fn(&mut State, &str, &[Value]) -> Result<Value, Error>;

pub fn install(environment: &mut Environment) {
    let guards: [(_, Guard); 3] = [(FILTER, filter), (METHOD, method), (TEST, test)];
    for (name, guard) in guards {
        environment.add_filter(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let mut arguments = arguments.into_values();
            let callee = arguments.pop().unwrap_or_default();
            guard(state, callee.as_str().unwrap_or_default(), &arguments)
        });
    }
    let builders = [
        ("dict", Value::from_function(functions::dict)),
        ("namespace", Value::from_function(functions::namespace)),
    ];
    for (name, builder) in builders {
        environment.add_function(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let arguments = arguments.into_values();
            for argument in &arguments {
                // Even asking whether a namespace is empty copies its keys.
                if name == "namespace" && argument.len() > Some(MAX_NAMES) {
                    return Err(refusal(format!("a namespace has more than {MAX_NAMES} names")));
                }
                pay(state, Kind::Pair, argument, &[])?;
            }
            pay(state, Kind::Pair, &Value::UNDEFINED, &[])?;
            builder.call(state, &arguments)
        });
    }
    environment.remove_global("debug");
}

/// Only filters whose cost is known can be called.
pub fn filter(state: &mut State, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let (value, rest) = split(arguments)?;
    let kind = match name {
        "count" | "d" | "default" | "first" | "last" | "length" => Kind::Glance,
        "abs" | "attr" | "bool" | "float" | "indent" | "int" | "reverse" | "round" | "string"
        | "tojson" => Kind::Read,
        "capitalize" | "e" | "escape" | "lower" | "safe" | "title" | "upper" => Kind::Print,
        "join" | "list" | "map" | "reject" | "rejectattr" | "select" | "selectattr" => Kind::Visit,
        "dictsort" | "groupby" | "max" | "min" | "sort" | "unique" => Kind::Sort,
        "items" => Kind::Pair,
        "batch" | "slice" => Kind::Group,
        "lines" | "split" => Kind::Split,
        "format" => Kind::Format,
        "replace" => Kind::Replace,
        "sum" => Kind::Sum,
        "trim" => Kind::Strip,
        _ => {
            let problem = format!("filter {name:.100} is not supported");
            return Err(Error::new(ErrorKind::UnknownFilter, problem));
        }
    };
    pay(state, kind, value, rest)?;
    let result = match rest.first().and_then(Value::as_str) {
        Some(inner) if name == "map" => map(state, value, inner, &rest[1..])?,
        _ => state.apply_filter(name, arguments)?,
    };
    settle(state, result)
}

/// minijinja's own would call the filter without its guard.
fn map(state: &mut State, items: &Value, name: &str, rest: &[Value]) -> Result<Value, Error> {
    if name == "map" {
        return Err(refusal("`map` cannot call itself"));
    }
    items.try_iter()?.map(|item| filter(state, name, &[&[item], rest].concat())).collect()
}

/// The methods are those of `pycompat` and `loop`, and macros that a map holds.
fn method(state: &mut State, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let (value, rest) = split(arguments)?;
    let kind = match (value.kind(), name) {
        (ValueKind::String, "format") => Kind::Format,
        (ValueKind::String, "lstrip" | "rstrip" | "strip") => Kind::Strip,
        (ValueKind::String, "replace") => Kind::Replace,
        (ValueKind::String, "split" | "splitlines") => Kind::Split,
        (ValueKind::String, "join") => {
            return filter(state, "join", &[split(rest)?.0.clone(), value.clone()]);
        }
        (ValueKind::String, _) => Kind::Read,
        (_, "get") => Kind::Get,
        (_, "items") => Kind::Pair,
        _ => Kind::Visit,
    };
    pay(state, kind, value, rest)?;
    let result = value.call_method(state, name, rest)?;
    settle(state, result)
}

fn test(state: &mut State, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let (value, rest) = split(arguments)?;
    pay(state, Kind::Read, value, rest)?;
    state.perform_test(name, arguments).map(Value::from)
}

fn split(arguments: &[Value]) -> Result<(&Value, &[Value]), Error> {
    arguments.split_first().ok_or_else(|| ErrorKind::MissingArgument.into())
}
