//! The prefix index: which page holds which tokens after which prefix.

mod tree;

use std::collections::BTreeSet;

use tokenmill_model::{Memory, PAGE_TOKENS, Page, SequenceId};

pub(crate) use tree::{Digest, Key, Tree, common_len};

struct Entry {
    page: Page,
    last_used: u64,
    /// `None` directly under a root.
    parent: Option<Key>,
}

/// Pages that hold a prefix, with the number of its tokens that they cover.
#[derive(Default)]
pub(crate) struct Hit {
    pub pages: Vec<Page>,
    pub len: usize,
}

/// Keeps computed pages after their sequences end, until their memory is wanted.
///
/// A sequence holds the pages of its whole path, so whatever is not in use can be reached by
/// evicting leaves.
#[derive(Default)]
pub(crate) struct PrefixIndex {
    tree: Tree<Entry>,
    /// Entries without children, least recently used first.
    leaves: BTreeSet<(u64, Key)>,
    clock: u64,
}

impl PrefixIndex {
    /// The longest known prefix of `tokens`, to the token.
    pub fn find(&self, root: Digest, tokens: &[u32]) -> Hit {
        let mut hit = Hit::default();
        for step in self.tree.walk(root, tokens) {
            hit.pages.push(step.value.page);
            hit.len += step.matched;
        }
        hit
    }

    /// Records that `sequence` holds `tokens`. Where a page is known already, the sequence
    /// switches to that one: equal prefixes have equal bits.
    pub fn publish(&mut self, root: Digest, tokens: &[u32], id: SequenceId, memory: &mut Memory) {
        self.clock += 1;
        let (mut digest, mut parent) = (root, None);
        for (index, chunk) in tokens.chunks(PAGE_TOKENS).enumerate() {
            let key = match self.tree.closest(digest, chunk) {
                Some(step) if step.matched == chunk.len() => {
                    if chunk.len() == PAGE_TOKENS {
                        memory.replace_page(id, index, step.value.page);
                    }
                    step.key.clone()
                }
                _ => {
                    let key = Key::new(digest, chunk);
                    self.insert(key.clone(), parent, memory.page_table(id)[index], memory);
                    key
                }
            };
            digest = self.touch(&key);
            parent = Some(key);
        }
    }

    /// Frees the least recently used page that no sequence uses, if there is one.
    pub fn evict(&mut self, memory: &mut Memory) -> bool {
        let is_idle = |key: &Key| !memory.is_in_use(self.tree[key].page);
        let Some((_, key)) = self.leaves.iter().find(|(_, key)| is_idle(key)).cloned() else {
            return false;
        };
        let entry = self.remove_leaf(&key, memory);
        if let Some(parent) = entry.parent.filter(|_| !self.tree.has_children(key.parent)) {
            self.leaves.insert((self.tree[&parent].last_used, parent));
        }
        true
    }

    pub fn clear(&mut self, memory: &mut Memory) {
        self.tree.values().for_each(|entry| memory.discard(entry.page));
        *self = Self::default();
    }

    fn insert(&mut self, key: Key, parent: Option<Key>, page: Page, memory: &mut Memory) {
        if let Some(shorter) = self.tree.superseded_by(&key) {
            self.remove_leaf(&shorter, memory);
        }
        if let Some(parent) = &parent {
            self.leaves.remove(&(self.tree[parent].last_used, parent.clone()));
        }
        memory.keep(page);
        self.leaves.insert((self.clock, key.clone()));
        self.tree.insert(key, Entry { page, last_used: self.clock, parent });
    }

    fn remove_leaf(&mut self, key: &Key, memory: &mut Memory) -> Entry {
        let entry = self.tree.remove(key).expect("leaves are in the tree");
        self.leaves.remove(&(entry.last_used, key.clone()));
        memory.discard(entry.page);
        entry
    }

    /// Marks an entry as used now, and gives the digest that its children hang from.
    fn touch(&mut self, key: &Key) -> Digest {
        let (digest, entry) = self.tree.get_mut(key).expect("the entry was just found or made");
        let before = std::mem::replace(&mut entry.last_used, self.clock);
        if self.leaves.remove(&(before, key.clone())) {
            self.leaves.insert((self.clock, key.clone()));
        }
        digest
    }
}
