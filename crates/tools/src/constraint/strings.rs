//! Strings that are written as they are, with no escapes.

use serde_json::Value;
use tokenmill_grammar::quote;

use super::rules::either;
use super::shapes::{Shape, count};

const ANY_TEXT: &str = "/(?s:.*)/";

/// The complement of nothing. When a text must not start in some way, this ends that condition at
/// once, where [`ANY_TEXT`] would leave llguidance to search for a way on in bytes that are no text.
pub const ANY_BYTES: &str = "(~/[a&&b]/)";

const MAX_SHORT_LENGTH: usize = 64;

const DATE: &str = "([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)\
    |(0[13578]|1[02])-31)|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)\
    -02-29)";
const CLOCK: &str = "([01][0-9]|2[0-3]):[0-5][0-9]";
const LABEL: &str = "[0-9A-Za-z]+(-[0-9A-Za-z]+)*";
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const GROUP: &str = "[0-9A-Fa-f]{1,4}";
const URI_CHARACTER: &str = "([-0-9A-Za-z._~!&'()*+,;=:@/?]|%[0-9A-Fa-f]{2})";

/// The part of a terminal for the strings of this shape. `None` if there are none.
pub fn terminal(shape: &Shape) -> Option<String> {
    let mut conditions = Vec::new();
    if let Some(values) = shape.get("enum").and_then(Value::as_array) {
        conditions.push(either(values.iter().filter_map(Value::as_str).map(quote)));
    }
    match (count(shape, "minLength").unwrap_or(0), count(shape, "maxLength")) {
        (0, None) => {}
        (min, None) => conditions.push(format!("/(?s:.{{{min},}})/")),
        (min, Some(max)) if min <= max => conditions.push(format!("/(?s:.{{{min},{max}}})/")),
        _ => return None,
    }
    let text = |keyword| shape.get(keyword).and_then(Value::as_str);
    conditions.extend(text("pattern").map(search));
    conditions.extend(text("format").and_then(format).map(|pattern| slashed(&pattern)));
    Some(if conditions.is_empty() {
        ANY_TEXT.into()
    } else {
        format!("({})", conditions.join(" & "))
    })
}

/// `text` and then `end`, which must not appear any earlier.
pub fn until(text: &str, end: &str) -> String {
    let end = quote(end);
    format!("({text} {end}) & ~({ANY_TEXT} {end} /(?s:.+)/)")
}

/// Like [`until`], as a lazy terminal, for a shape that only has a generous length. llguidance
/// would try every length to see whether the two conditions of `until` can both be met.
pub fn long(shape: &Shape, end: &str) -> Option<String> {
    let is_long = count(shape, "maxLength").is_some_and(|max| max > MAX_SHORT_LENGTH);
    if !is_long || ["enum", "pattern", "format"].iter().any(|it| shape.contains_key(*it)) {
        return None;
    }
    let (text, end) = (terminal(shape)?, quote(end));
    Some(match count(shape, "minLength").and_then(|min| min.checked_sub(1)) {
        Some(too_few) => format!("({text} {end}) & ~(/(?s:.{{0,{too_few}}})/ {end} {ANY_BYTES})"),
        None => format!("({text} {end})"),
    })
}

/// A schema's pattern may match anywhere. On a side with any anchor, it must reach that end.
fn search(pattern: &str) -> String {
    let slack = |is_anchored| if is_anchored { "" } else { ANY_TEXT };
    let (before, after) = (pattern.replace("[^", "").contains('^'), pattern.contains('$'));
    format!("({} {} {})", slack(before), slashed(pattern), slack(after))
}

fn slashed(pattern: &str) -> String {
    let mut lark = String::new();
    let mut is_escaped = false;
    for character in pattern.chars() {
        if matches!(character, '/' | '\n') && !is_escaped {
            lark.push('\\');
        }
        lark.push(if character == '\n' { 'n' } else { character });
        is_escaped = character == '\\' && !is_escaped;
    }
    format!("/(?:{lark})/")
}

/// The usual spellings of each format that is enforced in JSON.
fn format(name: &str) -> Option<String> {
    let time = format!(r"{CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{CLOCK})");
    let host = format!(r"{LABEL}(\.{LABEL})*");
    let hex = |digits| format!("[0-9A-Fa-f]{{{digits}}}");
    Some(match name {
        "date" => DATE.into(),
        "time" => time,
        "date-time" => format!("{DATE}T{time}"),
        "duration" => {
            let time = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)";
            format!(r"P(\d+W|{time}|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({time})?)")
        }
        "email" => format!(r"[-+\w]+(\.[-+\w]+)*@{host}"),
        "hostname" => host,
        "ipv4" => format!(r"{OCTET}(\.{OCTET}){{3}}"),
        "ipv6" => {
            let groups = |most: usize| match most {
                0 => String::new(),
                _ => format!("({GROUP}(:{GROUP}){{0,{}}})?", most - 1),
            };
            let short = (0..8).map(|before| format!("|{}::{}", groups(before), groups(7 - before)));
            format!("{GROUP}(:{GROUP}){{7}}{}", short.collect::<String>())
        }
        "uuid" => [8, 4, 4, 4, 12].map(hex).join("-"),
        "uri" => {
            let rest = format!("{URI_CHARACTER}*");
            let place = format!(r"//({host}(:\d{{1,5}})?)?([/?]{rest})?|/?[0-9A-Za-z]{rest}");
            format!("[A-Za-z][-+.0-9A-Za-z]*:({place})(#{rest})?")
        }
        _ => return None,
    })
}
