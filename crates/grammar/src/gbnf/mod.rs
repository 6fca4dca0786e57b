//! GBNF, llama.cpp's grammar format, as Lark.
//!
//! GBNF matches character by character. llguidance is fast only on long terminals, but its lexer
//! is greedy and never backs up, so a careless terminal loses texts. Each part with no recursion
//! starts out as one terminal, and those that could steal a character are taken apart.

mod analysis;
mod emit;
mod parser;
mod terminals;

use regex_syntax::hir::ClassUnicode;

pub use self::parser::is_gbnf;
use crate::error::Result;
use crate::vocabulary::Vocabulary;

/// An index into [`Tree::nodes`].
type Id = usize;

enum Node {
    /// One character from a set.
    Class(ClassUnicode),
    /// One token from a set, written in Lark.
    Token(String),
    Sequence(Vec<Id>),
    Choice(Vec<Id>),
    Repeat {
        item: Id,
        min: u32,
        max: Option<u32>,
    },
}

impl Node {
    fn children(&self) -> &[Id] {
        match self {
            Self::Class(_) | Self::Token(_) => &[],
            Self::Sequence(children) | Self::Choice(children) => children,
            Self::Repeat { item, .. } => std::slice::from_ref(item),
        }
    }
}

/// Every use of a rule is the same node, so there can be cycles.
struct Tree {
    nodes: Vec<Node>,
    root: Id,
}

pub fn to_lark(source: &str, root: &str, vocabulary: &Vocabulary) -> Result<String> {
    let mut tree = parser::parse(source, root, vocabulary)?;
    let analysis = analysis::analyse(&mut tree)?;
    let is_terminal = terminals::choose(&tree, &analysis);
    Ok(emit::lark(&tree, &analysis, &is_terminal))
}
