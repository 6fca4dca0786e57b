//! Chooses terminals that a greedy lexer cannot get wrong.
//!
//! The lexer reads on while any expected terminal can. A parse is lost only if one terminal has
//! matched, the next character may follow it, and some terminal, the thief, can take that
//! character too. A single character is never a thief, so taking thieves apart always ends well.

use std::collections::{BTreeMap, HashSet};

use llguidance::derivre::{ExprRef, RegexAst, RegexBuilder};

use super::analysis::{Analysis, Characters};
use super::{Id, Node, Tree, emit};
use crate::expressions;

/// In the units of derivre's fuel, of which it burns roughly ten thousand in a millisecond.
const TOTAL_FUEL: u64 = 2_000_000;
const FUEL_PER_CHECK: u64 = 50_000;

/// Says for each node whether it is one terminal where a rule uses it.
pub fn choose(tree: &Tree, analysis: &Analysis) -> Vec<bool> {
    let facts = analysis.facts.iter();
    let mut is_terminal: Vec<_> = facts.map(|facts| facts.regular_size.is_some()).collect();
    if is_terminal[tree.root] {
        return is_terminal;
    }
    let mut search = Search {
        tree,
        analysis,
        builder: RegexBuilder::new(),
        expressions: vec![ExprRef::INVALID; tree.nodes.len()],
        cleared: HashSet::new(),
        fuel_spent: 0,
    };
    if search.split_thieves(&mut is_terminal).is_none() {
        // Too costly to decide. Single characters are slow but always right.
        return tree.nodes.iter().map(|node| matches!(node, Node::Class(_))).collect();
    }
    is_terminal
}

/// The nodes that the root reaches without entering a terminal, those terminals included.
pub fn reachable(tree: &Tree, is_terminal: &[bool]) -> Vec<Id> {
    let mut seen = vec![false; tree.nodes.len()];
    let (mut found, mut unvisited) = (Vec::new(), vec![tree.root]);
    while let Some(id) = unvisited.pop() {
        if !std::mem::replace(&mut seen[id], true) {
            found.push(id);
            unvisited.extend(if is_terminal[id] { &[] } else { tree.nodes[id].children() });
        }
    }
    found
}

/// All uses of one expression as a terminal.
#[derive(Default)]
struct Terminal {
    nodes: Vec<Id>,
    first: Characters,
    follow: Characters,
}

/// Its methods give `None` when the work is too costly.
struct Search<'a> {
    tree: &'a Tree,
    analysis: &'a Analysis,
    builder: RegexBuilder,
    expressions: Vec<ExprRef>,
    cleared: HashSet<ExprRef>,
    fuel_spent: u64,
}

impl Search<'_> {
    fn split_thieves(&mut self, is_terminal: &mut [bool]) -> Option<()> {
        for &id in self.analysis.order.iter().filter(|&&id| is_terminal[id]) {
            self.expressions[id] = self.expression(id)?;
        }
        expressions::check(self.builder.exprset()).ok()?;
        loop {
            let thieves = self.thieves(is_terminal)?;
            if thieves.is_empty() {
                return Some(());
            }
            thieves.into_iter().for_each(|id| is_terminal[id] = false);
        }
    }

    fn expression(&mut self, id: Id) -> Option<ExprRef> {
        let node = &self.tree.nodes[id];
        let of = |&child: &Id| RegexAst::ExprRef(self.expressions[child]);
        let expression = match node {
            Node::Class(class) => match emit::only_character(class) {
                Some(character) => RegexAst::Literal(character.into()),
                None => RegexAst::Regex(emit::class_pattern(class)),
            },
            Node::Token(_) => RegexAst::NoMatch,
            Node::Sequence(items) => RegexAst::Concat(items.iter().map(of).collect()),
            Node::Choice(options) => RegexAst::Or(options.iter().map(of).collect()),
            Node::Repeat { item, min, max } => {
                RegexAst::Repeat(Box::new(of(item)), *min, max.unwrap_or(u32::MAX))
            }
        };
        self.make(&expression)
    }

    fn thieves(&mut self, is_terminal: &[bool]) -> Option<Vec<Id>> {
        self.fuel_spent += self.tree.nodes.len() as u64;
        let mut terminals = BTreeMap::<u32, Terminal>::new();
        for id in reachable(self.tree, is_terminal).into_iter().filter(|&id| is_terminal[id]) {
            let terminal = terminals.entry(self.expressions[id].as_u32()).or_default();
            terminal.nodes.push(id);
            terminal.first |= self.analysis.facts[id].first;
            terminal.follow |= self.analysis.facts[id].follow;
        }
        let overruns: Vec<_> = terminals
            .values()
            .map(|terminal| Some((terminal.first, self.overrun(terminal)?)))
            .collect::<Option<_>>()?;
        let mut thieves = Vec::new();
        for terminal in terminals.values() {
            let is_class = |&id: &Id| matches!(self.tree.nodes[id], Node::Class(_));
            if terminal.nodes.iter().any(is_class) {
                continue;
            }
            self.fuel_spent += overruns.len() as u64;
            let rivals = overruns.iter().filter(|(first, _)| first & terminal.first != 0);
            let rivals =
                RegexAst::Or(rivals.map(|&(_, overrun)| RegexAst::ExprRef(overrun)).collect());
            let own = RegexAst::ExprRef(self.expressions[terminal.nodes[0]]);
            let stolen = self.make(&RegexAst::And(vec![own, rivals]))?;
            if !self.is_plainly_empty(stolen) {
                thieves.extend(&terminal.nodes);
            }
        }
        Some(thieves)
    }

    /// The texts that start with a match of `terminal` and a character that may follow it.
    fn overrun(&mut self, terminal: &Terminal) -> Option<ExprRef> {
        let any_bytes =
            |min| RegexAst::Repeat(Box::new(RegexAst::ByteSet(vec![u32::MAX; 8])), min, u32::MAX);
        let id = terminal.nodes[0];
        let mut matched = RegexAst::ExprRef(self.expressions[id]);
        if self.analysis.facts[id].can_be_empty {
            matched = RegexAst::And(vec![matched, any_bytes(1)]);
        }
        let ascii = (0..4).map(|word| (terminal.follow >> (32 * word)) as u32);
        let others = [if terminal.follow & 1 == 0 { 0 } else { u32::MAX }; 4];
        let next = RegexAst::ByteSet(ascii.chain(others).collect());
        self.make(&RegexAst::Concat(vec![matched, next, any_bytes(0)]))
    }

    fn is_plainly_empty(&mut self, expression: ExprRef) -> bool {
        if self.cleared.contains(&expression) {
            return true;
        }
        // A check starts by copying every expression, which is much cheaper than making them.
        self.fuel_spent += self.builder.exprset().len() as u64 / 8;
        match self.builder.to_regex_limited(expression, FUEL_PER_CHECK) {
            Ok(mut regex) => {
                self.fuel_spent += regex.cost();
                regex.always_empty() && self.cleared.insert(expression)
            }
            Err(_) => {
                self.fuel_spent += FUEL_PER_CHECK;
                false
            }
        }
    }

    fn make(&mut self, expression: &RegexAst) -> Option<ExprRef> {
        let has_fuel = self.fuel_spent + self.builder.exprset().cost() < TOTAL_FUEL;
        has_fuel.then(|| self.builder.mk(expression).ok())?
    }
}
