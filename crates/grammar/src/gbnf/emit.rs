//! Writes one Lark definition for each node, which keeps clear of Lark's limit on nesting.

use regex_syntax::hir::ClassUnicode;

use super::analysis::Analysis;
use super::terminals::reachable;
use super::{Id, Node, Tree};
use crate::lark::quote;

pub fn lark(tree: &Tree, analysis: &Analysis, is_terminal: &[bool]) -> String {
    let in_terminal = |id: Id| inline(tree, id).unwrap_or_else(|| format!("T{id}"));
    let in_rule = |id: Id| match &tree.nodes[id] {
        Node::Token(lark) => lark.clone(),
        _ if !is_terminal[id] => format!("r{id}"),
        // Nothing starts it, so it is always empty, and the lexer must not be asked for it.
        _ if analysis.facts[id].first == 0 => quote(""),
        _ => in_terminal(id),
    };
    let mut lark = format!("start: {}\n", in_rule(tree.root));
    for id in reachable(tree, is_terminal).into_iter().filter(|&id| !is_terminal[id]) {
        lark += &format!("r{id}: {}\n", body(&tree.nodes[id], in_rule));
    }
    for &id in &analysis.order {
        if analysis.facts[id].regular_size.is_some() && inline(tree, id).is_none() {
            lark += &format!("T{id}: {}\n", body(&tree.nodes[id], in_terminal));
        }
    }
    lark
}

fn body(node: &Node, name: impl Fn(Id) -> String) -> String {
    let names: Vec<_> = node.children().iter().map(|&child| name(child)).collect();
    match node {
        _ if names.is_empty() => quote(""),
        Node::Choice(_) => names.join(" | "),
        Node::Repeat { min, max: Some(max), .. } => format!("{}{{{min},{max}}}", names[0]),
        Node::Repeat { min, max: None, .. } => format!("{}{{{min},}}", names[0]),
        _ => names.join(" "),
    }
}

/// Classes and strings need no definition.
fn inline(tree: &Tree, id: Id) -> Option<String> {
    let character = |&id: &Id| match &tree.nodes[id] {
        Node::Class(class) => only_character(class),
        _ => None,
    };
    match &tree.nodes[id] {
        Node::Class(class) => Some(match only_character(class) {
            Some(character) => quote(&character.to_string()),
            None => format!("/{}/", class_pattern(class)),
        }),
        Node::Sequence(items) => {
            Some(quote(&items.iter().map(character).collect::<Option<String>>()?))
        }
        _ => None,
    }
}

pub fn only_character(class: &ClassUnicode) -> Option<char> {
    match class.ranges() {
        [range] if range.start() == range.end() => Some(range.start()),
        _ => None,
    }
}

pub fn class_pattern(class: &ClassUnicode) -> String {
    let ranges = class.iter().map(|range| {
        format!(r"\x{{{:x}}}-\x{{{:x}}}", u32::from(range.start()), u32::from(range.end()))
    });
    format!("[{}]", ranges.collect::<String>())
}
