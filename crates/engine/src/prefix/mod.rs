//! The prefix index: which page holds which tokens after which prefix.

mod tree;

use tokenmill_model::{Memory, PAGE_TOKENS, Page, SequenceId};

pub(crate) use tree::{Digest, Key, Tree, common_len};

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
    tree: Tree<Page>,
    clock: u64,
}

impl PrefixIndex {
    pub fn tree(&self) -> &Tree<Page> {
        &self.tree
    }

    /// The longest known prefix of `tokens`, to the token.
    pub fn find(&self, root: Digest, tokens: &[u32]) -> Hit {
        let mut hit = Hit::default();
        for step in self.tree.walk(root, tokens) {
            hit.pages.push(*step.value);
            hit.len += step.matched;
        }
        hit
    }

    /// Records that a sequence holds `tokens`. Where a page is known already, the sequence
    /// switches to that one: equal prefixes have equal bits.
    pub fn publish(&mut self, root: Digest, tokens: &[u32], id: SequenceId, memory: &mut Memory) {
        self.clock += 1;
        let mut last = root;
        for (index, chunk) in tokens.chunks(PAGE_TOKENS).enumerate() {
            last = match self.tree.covering(last, chunk) {
                Some(step) if chunk.len() < PAGE_TOKENS => step.digest,
                Some(step) => {
                    memory.replace_page(id, index, *step.value);
                    step.digest
                }
                None => self.insert(Key::new(last, chunk), memory.page_table(id)[index], memory),
            };
        }
        self.tree.touch(last, self.clock);
    }

    /// Reserves slots for a sequence, evicting the least recently used pages as needed.
    pub fn reserve(&mut self, id: SequenceId, slots: usize, memory: &mut Memory) -> bool {
        while memory.reserve(id, slots).is_err() {
            let idle = self.tree.leaves().find(|&(.., &page)| !memory.is_in_use(page));
            let Some((_, digest, _)) = idle else { return false };
            self.remove(digest, memory);
        }
        true
    }

    pub fn clear(&mut self, memory: &mut Memory) {
        std::mem::take(&mut self.tree).into_values().for_each(|page| memory.discard(page));
    }

    fn insert(&mut self, key: Key, page: Page, memory: &mut Memory) -> Digest {
        if let Some(shorter) = self.tree.superseded_by(&key) {
            self.remove(shorter, memory);
        }
        memory.keep(page);
        self.tree.insert(key, page, self.clock)
    }

    fn remove(&mut self, digest: Digest, memory: &mut Memory) {
        if let Some(page) = self.tree.remove(digest) {
            memory.discard(page);
        }
    }
}
