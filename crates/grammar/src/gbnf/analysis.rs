//! Which nodes could be terminals, and which characters can start and follow each node.

use super::{Id, Node, Tree};
use crate::error::{Result, at_most};
use crate::limits::MAX_TERMINAL_SIZE;

/// Rules, groups and operators inside each other.
const MAX_DEPTH: usize = 2_000;

/// Real grammars settle in a few sweeps. After this many, anything is taken to follow anything.
const MAX_SWEEPS: usize = 24;

/// A bit for each ASCII character. Bit 0 also stands for all other characters.
pub type Characters = u128;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Facts {
    /// The size when written out as one expression, unless it is recursive, names a token or is
    /// too large.
    pub regular_size: Option<usize>,
    pub can_be_empty: bool,
    pub first: Characters,
    pub follow: Characters,
}

pub struct Analysis {
    /// The nodes that the root reaches. Children come first, except around cycles.
    pub order: Vec<Id>,
    pub facts: Vec<Facts>,
}

pub fn analyse(tree: &mut Tree) -> Result<Analysis> {
    let facts = vec![Facts::default(); tree.nodes.len()];
    let mut analysis = Analysis { order: Vec::new(), facts };
    let mut visited = vec![false; tree.nodes.len()];
    analysis.visit(tree, tree.root, &mut visited, 0)?;
    if !(0..MAX_SWEEPS).any(|_| !analysis.sweep(tree)) {
        analysis.facts.iter_mut().for_each(|facts| facts.follow = Characters::MAX);
    }
    Ok(analysis)
}

impl Analysis {
    fn visit(&mut self, tree: &mut Tree, id: Id, visited: &mut [bool], depth: usize) -> Result<()> {
        if std::mem::replace(&mut visited[id], true) {
            return Ok(());
        }
        at_most(depth, MAX_DEPTH, "levels of rules, groups and operators")?;
        for index in 0..tree.nodes[id].children().len() {
            self.visit(tree, tree.nodes[id].children()[index], visited, depth + 1)?;
        }
        self.finish(tree, id);
        if self.facts[id].regular_size.is_none() {
            self.group_regular_options(tree, id);
        }
        Ok(())
    }

    /// A child that closes a cycle has no size yet, and so neither has its parent.
    fn finish(&mut self, tree: &Tree, id: Id) {
        let node = &tree.nodes[id];
        let children = node.children().iter().try_fold(1, |total: usize, &child| {
            Some(total.saturating_add(self.facts[child].regular_size?))
        });
        let size = match node {
            Node::Token(_) => None,
            Node::Repeat { min, .. } => {
                children.map(|size| size.saturating_mul(*min.max(&1) as usize))
            }
            _ => children,
        };
        self.facts[id].regular_size = size.filter(|&size| size <= MAX_TERMINAL_SIZE);
        self.order.push(id);
    }

    /// A long list of words beside one recursive option is then one terminal.
    fn group_regular_options(&mut self, tree: &mut Tree, id: Id) {
        let group = tree.nodes.len();
        let Node::Choice(options) = &mut tree.nodes[id] else { return };
        let (regular, mut others): (Vec<_>, Vec<_>) =
            options.iter().partition(|&&option| self.facts[option].regular_size.is_some());
        if regular.len() > 1 && !others.is_empty() {
            others.push(group);
            *options = others;
            tree.nodes.push(Node::Choice(regular));
            self.facts.push(Facts::default());
            self.finish(tree, group);
            let length = self.order.len();
            self.order.swap(length - 2, length - 1);
        }
    }

    /// Passes `first` up and `follow` down, and says whether anything changed.
    fn sweep(&mut self, tree: &Tree) -> bool {
        let before = self.facts.clone();
        let facts = &mut self.facts;
        for &id in &self.order {
            let of = |child: &Id| (facts[*child].first, facts[*child].can_be_empty);
            (facts[id].first, facts[id].can_be_empty) = match &tree.nodes[id] {
                Node::Class(class) => (
                    class.iter().fold(0, |set, range| set | characters(range.start(), range.end())),
                    false,
                ),
                // No terminal can run on into a token.
                Node::Token(_) => (0, false),
                Node::Sequence(items) => items.iter().map(of).fold((0, true), |so_far, item| {
                    if so_far.1 { (so_far.0 | item.0, item.1) } else { so_far }
                }),
                Node::Choice(options) => {
                    options.iter().map(of).fold((0, false), |a, b| (a.0 | b.0, a.1 || b.1))
                }
                Node::Repeat { item, min, .. } => {
                    (facts[*item].first, *min == 0 || facts[*item].can_be_empty)
                }
            };
        }
        for &id in self.order.iter().rev() {
            let node = &tree.nodes[id];
            let mut follow = facts[id].follow;
            if matches!(node, Node::Repeat { max, .. } if *max != Some(1)) {
                follow |= facts[id].first;
            }
            for &child in node.children().iter().rev() {
                let child = &mut facts[child];
                child.follow |= follow;
                if matches!(node, Node::Sequence(_)) {
                    follow = child.first | if child.can_be_empty { follow } else { 0 };
                }
            }
        }
        before != self.facts
    }
}

fn characters(first: char, last: char) -> Characters {
    let ascii = (u32::from(first)..=u32::from(last).min(127)).fold(0, |set, code| set | 1 << code);
    ascii | Characters::from(!last.is_ascii())
}
