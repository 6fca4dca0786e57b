//! A tree of token runs, one page's worth to a node.
//!
//! A node is found by its parent's digest and its own tokens. In that order, the node that shares
//! most with a given run is one of the run's two neighbours.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tokenmill_model::PAGE_TOKENS;

/// Stands for one row: its token, or a hash of whatever else it depends on. Pages are shared up to
/// any row, so each must be too wide to collide even on purpose.
pub(crate) type Symbol = u128;

/// Set in a row that sees the next one. No sequence goes on from between them.
pub(crate) const SEES_NEXT: Symbol = 1 << 127;

/// The longest beginning of `tokens` whose rows see nothing beyond it.
pub(crate) fn closed_len(tokens: &[Symbol]) -> usize {
    tokens.iter().rposition(|symbol| symbol & SEES_NEXT == 0).map_or(0, |last| last + 1)
}

/// Stands for a prefix together with everything else that its pages depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Digest(pub [u8; 32]);

impl Digest {
    /// The empty prefix of one tenant.
    pub fn root(salt: Option<&str>) -> Self {
        let mut hasher = blake3::Hasher::new();
        if let Some(salt) = salt {
            hasher.update(b"salt:").update(salt.as_bytes());
        }
        Self(hasher.finalize().into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub parent: Digest,
    /// Only a full page has children.
    pub tokens: Box<[Symbol]>,
}

impl Key {
    pub fn new(parent: Digest, tokens: &[Symbol]) -> Self {
        Self { parent, tokens: tokens.into() }
    }

    pub fn digest(&self) -> Digest {
        let bytes: Vec<u8> = self.tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
        Digest(blake3::keyed_hash(&self.parent.0, &bytes).into())
    }
}

pub(crate) fn common_len<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// A node whose first `matched` tokens are the ones looked for.
pub(crate) struct Step<'a, T> {
    pub key: &'a Key,
    pub digest: Digest,
    pub value: &'a T,
    pub matched: usize,
}

struct Node<T> {
    key: Key,
    last_used: u64,
    value: T,
}

/// Nodes may be inserted in any order, and leave from the leaves, least recently used first.
pub(crate) struct Tree<T> {
    nodes: HashMap<Digest, Node<T>>,
    by_key: BTreeMap<Key, Digest>,
    leaves: BTreeSet<(u64, Digest)>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { nodes: HashMap::new(), by_key: BTreeMap::new(), leaves: BTreeSet::new() }
    }
}

impl<T> Tree<T> {
    /// The child of `parent` that shares the most leading tokens, at least one, with `tokens`.
    pub fn closest(&self, parent: Digest, tokens: &[Symbol]) -> Option<Step<'_, T>> {
        let probe = Key::new(parent, tokens);
        [self.by_key.range(..&probe).next_back(), self.by_key.range(&probe..).next()]
            .into_iter()
            .flatten()
            .filter(|(key, _)| key.parent == parent)
            .map(|(key, &digest)| (common_len(&key.tokens, tokens), key, digest))
            .filter(|(matched, ..)| *matched > 0)
            .max_by_key(|(matched, ..)| *matched)
            .map(|(matched, key, digest)| Step {
                key,
                digest,
                value: &self.nodes[&digest].value,
                matched,
            })
    }

    /// The child of `parent` that holds all of `tokens`, and perhaps more.
    pub fn covering(&self, parent: Digest, tokens: &[Symbol]) -> Option<Step<'_, T>> {
        self.closest(parent, tokens).filter(|step| step.matched == tokens.len())
    }

    /// The nodes along the longest known prefix of `tokens`. Only the last may match in part.
    pub fn walk<'a>(
        &'a self,
        root: Digest,
        tokens: &[Symbol],
    ) -> impl Iterator<Item = Step<'a, T>> {
        let mut parent = Some(root);
        tokens.chunks(PAGE_TOKENS).map_while(move |chunk| {
            let step = self.closest(parent?, chunk)?;
            parent = (step.matched == PAGE_TOKENS).then_some(step.digest);
            Some(step)
        })
    }

    /// The sibling that holds only a beginning of `key`'s tokens.
    pub fn superseded_by(&self, key: &Key) -> Option<Digest> {
        let (before, &digest) = self.by_key.range(..key).next_back()?;
        (before.parent == key.parent && key.tokens.starts_with(&before.tokens)).then_some(digest)
    }

    /// With nothing matched.
    pub fn children(&self, parent: Digest) -> impl Iterator<Item = Step<'_, T>> {
        let following = self.by_key.range(Key::new(parent, &[])..);
        let children = following.take_while(move |(key, _)| key.parent == parent);
        children.map(|(key, &digest)| Step {
            key,
            digest,
            value: &self.nodes[&digest].value,
            matched: 0,
        })
    }

    pub fn last_used(&self, digest: Digest) -> u64 {
        self.nodes.get(&digest).map_or(0, |node| node.last_used)
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.nodes.contains_key(&digest)
    }

    /// Nodes without children and when they were last used, earliest first.
    pub fn leaves(&self) -> impl Iterator<Item = (u64, Digest, &T)> {
        self.leaves.iter().map(|&(used, digest)| (used, digest, &self.nodes[&digest].value))
    }

    /// The key must be new.
    pub fn insert(&mut self, key: Key, value: T, now: u64) -> Digest {
        let digest = key.digest();
        if let Some(parent) = self.nodes.get(&key.parent) {
            self.leaves.remove(&(parent.last_used, key.parent));
        }
        if !self.has_children(digest) {
            self.leaves.insert((now, digest));
        }
        self.by_key.insert(key.clone(), digest);
        self.nodes.insert(digest, Node { key, last_used: now, value });
        digest
    }

    pub fn remove(&mut self, digest: Digest) -> Option<T> {
        let Node { key, last_used, value } = self.nodes.remove(&digest)?;
        self.by_key.remove(&key);
        self.leaves.remove(&(last_used, digest));
        let is_last_child = !self.has_children(key.parent);
        if let Some(parent) = self.nodes.get_mut(&key.parent) {
            // Using a node is using its ancestors, which learn of it only now.
            parent.last_used = parent.last_used.max(last_used);
            if is_last_child {
                self.leaves.insert((parent.last_used, key.parent));
            }
        }
        Some(value)
    }

    pub fn touch(&mut self, digest: Digest, now: u64) {
        if let Some(node) = self.nodes.get_mut(&digest) {
            let before = std::mem::replace(&mut node.last_used, now);
            if self.leaves.remove(&(before, digest)) {
                self.leaves.insert((now, digest));
            }
        }
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.nodes.into_values().map(|node| node.value)
    }

    fn has_children(&self, parent: Digest) -> bool {
        self.children(parent).next().is_some()
    }
}
