//! A tree of token runs, one page's worth to a node.
//!
//! A node is found by its parent's digest and its own tokens. In that order, the node that shares
//! most with a given run is one of the run's two neighbours.

use std::collections::BTreeMap;
use std::ops::Index;

use tokenmill_model::PAGE_TOKENS;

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
    pub tokens: Box<[u32]>,
}

impl Key {
    pub fn new(parent: Digest, tokens: &[u32]) -> Self {
        Self { parent, tokens: tokens.into() }
    }

    pub fn digest(&self) -> Digest {
        let bytes: Vec<u8> = self.tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
        Digest(blake3::keyed_hash(&self.parent.0, &bytes).into())
    }
}

pub(crate) fn common_len(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// A node whose first `matched` tokens are the ones looked for.
pub(crate) struct Step<'a, T> {
    pub key: &'a Key,
    pub digest: Digest,
    pub value: &'a T,
    pub matched: usize,
}

pub(crate) struct Tree<T> {
    nodes: BTreeMap<Key, (Digest, T)>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { nodes: BTreeMap::new() }
    }
}

impl<T> Tree<T> {
    /// The child of `parent` that shares the most leading tokens, at least one, with `tokens`.
    pub fn closest(&self, parent: Digest, tokens: &[u32]) -> Option<Step<'_, T>> {
        let probe = Key::new(parent, tokens);
        [self.nodes.range(..&probe).next_back(), self.nodes.range(&probe..).next()]
            .into_iter()
            .flatten()
            .filter(|(key, _)| key.parent == parent)
            .map(|(key, (digest, value))| Step {
                key,
                digest: *digest,
                value,
                matched: common_len(&key.tokens, tokens),
            })
            .filter(|step| step.matched > 0)
            .max_by_key(|step| step.matched)
    }

    /// The nodes along the longest known prefix of `tokens`. Only the last may match in part.
    pub fn walk<'a>(&'a self, root: Digest, tokens: &[u32]) -> impl Iterator<Item = Step<'a, T>> {
        let mut parent = Some(root);
        tokens.chunks(PAGE_TOKENS).map_while(move |chunk| {
            let step = self.closest(parent?, chunk)?;
            parent = (step.matched == PAGE_TOKENS).then_some(step.digest);
            Some(step)
        })
    }

    /// The sibling that holds only a beginning of `key`'s tokens.
    pub fn superseded_by(&self, key: &Key) -> Option<Key> {
        let (before, _) = self.nodes.range(..key).next_back()?;
        (before.parent == key.parent && key.tokens.starts_with(&before.tokens))
            .then(|| before.clone())
    }

    pub fn has_children(&self, parent: Digest) -> bool {
        let mut following = self.nodes.range(Key::new(parent, &[])..);
        following.next().is_some_and(|(key, _)| key.parent == parent)
    }

    pub fn insert(&mut self, key: Key, value: T) {
        let digest = key.digest();
        self.nodes.insert(key, (digest, value));
    }

    pub fn remove(&mut self, key: &Key) -> Option<T> {
        self.nodes.remove(key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &Key) -> Option<(Digest, &mut T)> {
        self.nodes.get_mut(key).map(|(digest, value)| (*digest, value))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.nodes.values().map(|(_, value)| value)
    }
}

impl<T> Index<&Key> for Tree<T> {
    type Output = T;

    fn index(&self, key: &Key) -> &T {
        &self.nodes[key].1
    }
}
