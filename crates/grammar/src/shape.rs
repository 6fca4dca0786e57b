//! Checks on the compiled rules, which every kind of grammar becomes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use llguidance::earley::{CGrammar, CSymIdx};

use crate::error::{GrammarError, Result, at_most};
use crate::expressions;

/// The parser may take up all of these in one step, at quadratic cost, before it counts them.
const MAX_ALTERNATIVES: usize = 20_000;

/// The most terminals that a rule's shortest text may have.
const MAX_SHORTEST_TEXT: usize = 100_000;

/// A symbol, rule or terminal with its share of llguidance's tables, roughly.
const BYTES_PER_PART: usize = 256;

struct Rule {
    symbol: CSymIdx,
    /// How many of its parts have no known shortest text yet, and the total for those that have.
    waiting: usize,
    length: usize,
}

/// Refuses rules that would trap a reply or swamp the parser, and estimates their size in bytes.
pub fn check(grammar: &CGrammar) -> Result<usize> {
    let lexer = grammar.lexer_spec();
    if lexer.has_stop || lexer.has_max_tokens || lexer.has_temperature {
        let problem = "the rule options stop, max_tokens and temperature are not supported";
        return Err(GrammarError::invalid(problem));
    }

    expressions::check(lexer.regex_builder.exprset())?;

    let can_be_empty = |symbol| {
        let data = grammar.sym_data(symbol);
        data.is_nullable || !data.cond_nullable.is_empty()
    };
    let (mut rules, mut optional_parts) = (Vec::new(), 0);
    let mut users = HashMap::from([(grammar.start(), Vec::new())]);
    let mut unvisited = vec![grammar.start()];
    let mut finished = BinaryHeap::new();
    while let Some(symbol) = unvisited.pop() {
        let data = grammar.sym_data(symbol);
        if can_be_empty(symbol) {
            finished.push(Reverse((0, symbol.as_index())));
        } else if data.lexeme.is_some() {
            finished.push(Reverse((1, symbol.as_index())));
        }

        for &rule in &data.rules {
            let (parts, ..) = grammar.rule_rhs(rule);
            for &part in parts {
                optional_parts += usize::from(can_be_empty(part));
                let users = users.entry(part).or_insert_with(|| {
                    unvisited.push(part);
                    Vec::new()
                });
                users.push(rules.len());
            }
            rules.push(Rule { symbol, waiting: parts.len(), length: 0 });
        }
    }
    at_most(rules.len() + optional_parts, MAX_ALTERNATIVES, "alternatives and optional parts")?;
    let bytes = (users.len() + rules.len() + lexer.lexemes.len()) * BYTES_PER_PART;

    // Symbols finish in the order of their shortest texts, as in Dijkstra's algorithm.
    while let Some(Reverse((length, index))) = finished.pop() {
        let Some(users) = users.remove(&CSymIdx::new_checked(index)) else { continue };
        at_most(length, MAX_SHORTEST_TEXT, "terminals in its shortest text")?;
        for user in users {
            let rule = &mut rules[user];
            rule.length = rule.length.saturating_add(length);
            rule.waiting -= 1;
            if rule.waiting == 0 {
                finished.push(Reverse((rule.length, rule.symbol.as_index())));
            }
        }
    }
    if !users.is_empty() {
        return Err(GrammarError::Endless);
    }
    Ok(bytes)
}
