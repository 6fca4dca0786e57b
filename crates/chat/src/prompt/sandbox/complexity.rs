//! Refuses sources that would be too much for minijinja's compiler, which limits only how deeply
//! blocks and brackets nest. Chains such as `a + b + ...` and `elif` make it recurse as well.

use std::collections::HashSet;

use minijinja::machinery::{Span, Token};

/// For an expression, and for all the `elif` tags together.
const MAX_CHAIN: usize = 1000;
const MAX_TAG_TOKENS: usize = 50_000;
pub const MAX_NAMES: usize = 4096;
const MAX_NAME_BYTES: usize = 256;

/// The compiler reads a body again for each `macro` or `call` block around it.
const MAX_NESTED_MACROS: usize = 4;

/// The compiler tries to evaluate an expression anew at each of its levels.
const MAX_TOKENS_TIMES_DEPTH: usize = 4_000_000;

pub fn check(tokens: &[(Token, Span)]) -> Result<(), String> {
    let (mut names, mut branches, mut work) = (HashSet::new(), 0, 0);
    for tag in tokens.split(|(token, _)| matches!(token, Token::BlockEnd | Token::VariableEnd)) {
        let depth = depth(tag);
        if depth > MAX_CHAIN || tag.len() > MAX_TAG_TOKENS {
            let line = tag[tag.len() - 1].1.start_line;
            return Err(format!("the expression on line {line} is too long"));
        }
        work += depth * tag.len();
        for (token, _) in tag {
            if let Token::Ident(name) = token {
                branches += usize::from(*name == "elif");
                names.insert(*name);
            }
        }
    }
    if macro_depth(tokens) > MAX_NESTED_MACROS {
        Err(format!("its macros nest more than {MAX_NESTED_MACROS} levels deep"))
    } else if work > MAX_TOKENS_TIMES_DEPTH {
        Err("it has too many long expressions".into())
    } else if branches > MAX_CHAIN {
        Err(format!("it has more than {MAX_CHAIN} `elif` tags"))
    } else if names.len() > MAX_NAMES {
        Err(format!("it has more than {MAX_NAMES} different names"))
    } else if names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        Err(format!("it has a name longer than {MAX_NAME_BYTES} bytes"))
    } else {
        Ok(())
    }
}

fn macro_depth(tokens: &[(Token, Span)]) -> usize {
    let depths = tokens.windows(2).scan(0usize, |depth, pair| {
        *depth = match (&pair[0].0, &pair[1].0) {
            (Token::BlockStart, Token::Ident("macro" | "call")) => *depth + 1,
            (Token::BlockStart, Token::Ident("endmacro" | "endcall")) => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// At least the depth of a tag's syntax tree: each token counts as a level, except that the items
/// of a list stand side by side.
fn depth(tag: &[(Token, Span)]) -> usize {
    // For each open bracket, the depth at its start and the greatest since.
    let mut brackets: Vec<(usize, usize)> = Vec::new();
    let (mut depth, mut deepest) = (0, 0);
    for (token, _) in tag {
        depth += 1;
        match (token, brackets.last_mut()) {
            (Token::ParenOpen | Token::BracketOpen | Token::BraceOpen, _) => {
                brackets.push((depth, depth));
            }
            (Token::Comma, Some((start, greatest))) => {
                *greatest = depth.max(*greatest);
                depth = *start;
            }
            (Token::ParenClose | Token::BracketClose | Token::BraceClose, Some((_, greatest))) => {
                depth = depth.max(*greatest);
                brackets.pop();
            }
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
