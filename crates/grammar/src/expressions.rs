//! llguidance meters its lexer between characters, not within one. The work for one character
//! grows steeply with the optional parts in a row and with repetitions that start together.

use llguidance::derivre::raw::ExprSet;
use llguidance::derivre::{ExprRef, RegexBuilder};

use crate::error::{GrammarError, Result, at_most};

const MAX_OPTIONAL_RUN: usize = 300;
const MAX_LEADING_REPETITIONS: usize = 16;

/// Checks every compiled expression, since a reply may arrive at the start of any of them.
pub fn check(expressions: &ExprSet) -> Result<()> {
    // derivre does not export the type of its tags, so they are taken from examples.
    let mut examples = RegexBuilder::new();
    let mut tag_of = |pattern| {
        let example = examples.mk_regex(pattern).map_err(GrammarError::invalid)?;
        Ok(examples.exprset().get_tag(example) as u8)
    };
    let (pair, repetition, literal) = (tag_of("[ab][cd]")?, tag_of("a*")?, tag_of("abc")?);

    // Both counts for each expression. Parts have lower numbers than the whole, and 0 is unused.
    let mut counts = vec![(0, 0)];
    for id in (1..).map(ExprRef::new).take_while(|&id| expressions.is_valid(id)) {
        let (tag, parts) = (expressions.get_tag(id) as u8, expressions.get_args(id));
        let of = |part: &ExprRef| -> (usize, usize) { counts[part.as_usize()] };
        let (run, repetitions) = match parts {
            _ if tag == literal => (0, 0),
            [head, tail] if tag == pair && expressions.is_nullable(*head) => {
                (of(head).0 + 1 + of(tail).0, of(head).1.max(of(tail).1))
            }
            [head, _] if tag == pair => of(head),
            [item] if tag == repetition => (of(item).0, of(item).1 + 1),
            _ => parts.iter().map(of).fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1))),
        };
        at_most(run, MAX_OPTIONAL_RUN, "optional parts in a row")?;
        at_most(repetitions, MAX_LEADING_REPETITIONS, "repetitions that start together")?;
        counts.push((run, repetitions));
    }
    Ok(())
}
