//! The table's layouts as grammars.
//!
//! A call is cut in two after its name, at a place that no usual token runs across: the head is
//! the same for every tool, and the body holds one tool's arguments.

use tokenmill_grammar::{Grammar, quote};

use super::rules::{Rules, either, marker};
use crate::Syntax;
use crate::format::{Format, Layout, Notation, Part};

/// Each layout up to its arguments.
pub fn heads(format: &Format) -> impl Iterator<Item = Vec<Part>> {
    format.layouts.iter().map(|layout| {
        let mut head = around_arguments(layout).0.to_vec();
        match (format.notation, head.last_mut()) {
            // The space belongs to the token that opens the object.
            (Notation::Json, Some(Part::Text(text))) => *text = text.trim_end(),
            // Without the brace, one name could be the start of another.
            (Notation::BareKeys { .. }, _) => head.push(Part::Text("{")),
            _ => {}
        }
        head
    })
}

/// What follows the arguments. In a list, that includes the sign that says whether it goes on.
pub fn tail(syntax: &Syntax, parallel: bool) -> String {
    let format = syntax.format;
    let mut endings = vec![format.closing.to_vec()];
    endings.extend(list_separator(format).filter(|_| parallel).map(|(sign, _)| vec![sign]));
    let tails = format.layouts.iter().map(|layout| around_arguments(layout).1);
    let wholes = tails.flat_map(|tail| endings.iter().map(move |end| [tail, end].concat()));
    either(wholes.map(|layout| lark(syntax, &layout, "")))
}

/// For a format that lists its calls, the sign between two of them and the space after it.
pub fn list_separator(format: &Format) -> Option<(Part, Part)> {
    let [Part::Text(text)] = format.separator.filter(|_| !format.closing.is_empty())? else {
        return None;
    };
    let (sign, space) = text.split_at(text.trim_end().len());
    Some((Part::Text(sign), Part::Text(space)))
}

/// Any one of `layouts`, with one of `names` for a name.
pub fn grammar(syntax: &Syntax, layouts: &[Vec<Part>], names: &[&str]) -> Grammar {
    let mut rules = Rules::default();
    let name = match names {
        [] => String::new(),
        _ => rules.terminal(&either(names.iter().map(|name| quote(name)))),
    };
    rules.finish(&either(layouts.iter().map(|layout| lark(syntax, layout, &name))))
}

fn around_arguments(layout: Layout) -> (Layout, Layout) {
    let mut halves = layout.split(|part| *part == Part::Arguments);
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}

/// Texts in a row become one string, so that the lexer need not choose between layouts early.
fn lark(syntax: &Syntax, layout: &[Part], name: &str) -> String {
    let (mut lark, mut text) = (String::new(), String::new());
    for part in layout {
        let symbol = match *part {
            Part::Marker(it) if syntax.control_token(it).is_some() => marker(syntax, it),
            Part::Marker(it) | Part::Text(it) => {
                text += it;
                continue;
            }
            Part::Name => name.into(),
            Part::Id => "/[0-9A-Za-z]{9}/".into(),
            Part::Arguments => continue,
        };
        lark += &format!("{} {symbol} ", quote(&std::mem::take(&mut text)));
    }
    lark + &quote(&text)
}
