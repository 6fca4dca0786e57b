//! Regular expressions, wherever they appear.

use llguidance::derivre::RegexBuilder;
use regex_syntax::ast::{self, Ast, ClassSet, ClassSetItem, Flag, GroupKind};

use crate::error::summary;
use crate::expressions;
use crate::limits::MAX_COUNT;

const MAX_BYTES: usize = 128 << 10;
const MAX_NESTING: u32 = 200;

/// A class such as `\p{L}` expands to hundreds of ranges, and ignoring case in a large class
/// visits each of its characters. Neither is metered by llguidance.
const MAX_CLASS_COST: usize = 500;
const CASE_FOLDING_COST: usize = 20;

/// Checks the patterns of one grammar, which share a budget.
#[derive(Default)]
pub struct Patterns {
    class_cost: usize,
    ignores_case: bool,
}

impl Patterns {
    /// The pattern as it goes between slashes in Lark. An error completes a sentence about it.
    pub fn rewrite(&mut self, pattern: &str) -> Result<String, String> {
        if pattern.len() > MAX_BYTES {
            return Err(format!("is longer than {MAX_BYTES} bytes"));
        }
        let mut parser = ast::parse::ParserBuilder::new().nest_limit(MAX_NESTING).build();
        let tree = parser.parse(pattern).map_err(|error| {
            format!("is invalid at column {}: {}", error.span().start.column, error.kind())
        })?;
        self.ignores_case = false;
        self.measure(&tree, 1)?;
        if self.class_cost > MAX_CLASS_COST {
            return Err("has too many large Unicode classes".into());
        }
        let rewritten = with_ascii_classes(pattern);
        let mut builder = RegexBuilder::new();
        builder.mk_regex(&rewritten).map_err(|error| {
            match error.downcast_ref::<regex_syntax::Error>() {
                Some(regex_syntax::Error::Translate(error)) => {
                    format!("is invalid: {}", error.kind())
                }
                _ => format!("is not supported: {}", summary(error)),
            }
        })?;
        expressions::check(builder.exprset())
            .map_err(|error| format!("is too complex ({error})"))?;
        Ok(rewritten)
    }

    /// `copies` is the product of the counts around `tree`.
    fn measure(&mut self, tree: &Ast, copies: usize) -> Result<(), String> {
        match tree {
            Ast::Repetition(repetition) => {
                use ast::RepetitionRange::{AtLeast, Bounded, Exactly};
                let count = match repetition.op.kind {
                    ast::RepetitionKind::Range(Exactly(n) | AtLeast(n) | Bounded(_, n)) => n.max(1),
                    _ => 1,
                };
                let copies = copies.saturating_mul(count as usize);
                if copies > MAX_COUNT {
                    return Err(format!("repeats something more than {MAX_COUNT} times"));
                }
                self.measure(&repetition.ast, copies)?;
            }
            Ast::Group(group) => {
                match &group.kind {
                    // llguidance would take this name as an order to hide the text.
                    GroupKind::CaptureName { name, .. } if name.name == "stop" => {
                        return Err("has a group named `stop`, which is reserved".into());
                    }
                    GroupKind::NonCapturing(flags) => self.note(flags),
                    _ => {}
                }
                self.measure(&group.ast, copies)?;
            }
            Ast::Alternation(options) => {
                options.asts.iter().try_for_each(|tree| self.measure(tree, copies))?
            }
            Ast::Concat(parts) => {
                parts.asts.iter().try_for_each(|tree| self.measure(tree, copies))?
            }
            Ast::Flags(set) => self.note(&set.flags),
            Ast::ClassUnicode(_) => self.charge_large_class(1),
            Ast::ClassBracketed(class) => self.measure_set(&class.kind),
            _ => {}
        }
        Ok(())
    }

    fn measure_set(&mut self, set: &ClassSet) {
        match set {
            ClassSet::Item(item) => self.measure_item(item),
            ClassSet::BinaryOp(operation) => {
                self.measure_set(&operation.lhs);
                self.measure_set(&operation.rhs);
            }
        }
    }

    fn measure_item(&mut self, item: &ClassSetItem) {
        match item {
            ClassSetItem::Unicode(_) => self.charge_large_class(1),
            ClassSetItem::Range(range) if range.end.c as u32 - range.start.c as u32 > 1000 => {
                self.charge_large_class(0);
            }
            ClassSetItem::Perl(ast::ClassPerl { negated: true, .. })
            | ClassSetItem::Ascii(ast::ClassAscii { negated: true, .. }) => {
                self.charge_large_class(0)
            }
            ClassSetItem::Bracketed(class) => {
                self.charge_large_class(0);
                self.measure_set(&class.kind);
            }
            ClassSetItem::Union(union) => {
                union.items.iter().for_each(|item| self.measure_item(item))
            }
            _ => {}
        }
    }

    fn note(&mut self, flags: &ast::Flags) {
        self.ignores_case |= flags.flag_state(Flag::CaseInsensitive) == Some(true);
    }

    fn charge_large_class(&mut self, cost: usize) {
        self.class_cost += if self.ignores_case { CASE_FOLDING_COST } else { cost };
    }
}

/// Nobody who asks a model for `\d` wants Tamil digits. Slashes are escaped too.
fn with_ascii_classes(pattern: &str) -> String {
    let mut rewritten = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '/' => rewritten += r"\/",
            '\\' => match characters.next() {
                Some('d') => rewritten += "[0-9]",
                Some('D') => rewritten += "[^0-9]",
                Some('w') => rewritten += "[0-9A-Za-z_]",
                Some('W') => rewritten += "[^0-9A-Za-z_]",
                Some('\n') => rewritten += r"\n",
                escaped => rewritten.extend(['\\'].into_iter().chain(escaped)),
            },
            _ => rewritten.push(character),
        }
    }
    if rewritten.is_empty() { "(?:)".into() } else { rewritten }
}
