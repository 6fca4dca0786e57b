//! The prefix index: which page holds which tokens after which prefix.

mod hit;
mod tree;

use tokenmill_model::{Layout, Memory, PAGE_TOKENS, Page, PageKind, Prefix, SequenceId};

pub(crate) use hit::{Hit, MAX_KEY_LEN, Path};
pub(crate) use tree::{Digest, Key, SEES_NEXT, Step, Symbol, Tree, closed_len, common_len};

/// Set in the time of last use of a snapshot's pages, so that all others of their kind go first.
const LASTING: u64 = 1 << 63;

/// Keeps computed pages after their sequences end, until their memory is wanted.
///
/// A sequence holds the full pages of its whole path, so whatever is not in use can be reached by
/// evicting leaves.
#[derive(Default)]
pub(crate) struct PrefixIndex {
    layout: Layout,
    /// Of each kind.
    trees: [Tree<Page>; 3],
    clock: u64,
}

impl Hit<'_, Page> {
    pub fn prefix(&self) -> Prefix {
        let pages = self.pages.each_ref().map(|steps| steps.iter().map(|it| *it.value).collect());
        Prefix { len: self.len, pages, settled: self.settled }
    }
}

impl PrefixIndex {
    pub fn new(layout: Layout) -> Self {
        Self { layout, ..Self::default() }
    }

    pub fn tree(&self, kind: PageKind) -> &Tree<Page> {
        &self.trees[kind as usize]
    }

    pub fn path<'b>(&self, root: Digest, tokens: &'b [Symbol]) -> Path<'_, 'b, Page> {
        Path::new(self.trees.each_ref(), self.layout, root, tokens)
    }

    /// The longest prefix of `tokens` from which a sequence can go on.
    pub fn find(&self, root: Digest, tokens: &[Symbol]) -> Hit<'_, Page> {
        self.path(root, tokens).hit()
    }

    /// Records that a sequence's full and window pages hold `tokens`. Where a page is known
    /// already, the sequence switches to that one: equal prefixes have equal bits.
    pub fn publish(
        &mut self,
        root: Digest,
        tokens: &[Symbol],
        id: SequenceId,
        memory: &mut Memory,
    ) {
        let (now, mut last) = (self.tick(), root);
        for (index, chunk) in tokens.chunks(PAGE_TOKENS).enumerate() {
            let mut share = |kind: PageKind| {
                let (dropped, pages) = memory.pages(kind, id);
                let (page, parent) =
                    (*pages.get(index.checked_sub(dropped)?)?, last.for_kind(kind));
                let Some(step) = self.tree(kind).covering(parent, chunk) else {
                    return Some(self.insert(kind, Key::new(parent, chunk), page, memory));
                };
                if chunk.len() == PAGE_TOKENS {
                    memory.replace_page(kind, id, index, *step.value);
                }
                Some(step.digest)
            };
            share(PageKind::Window);
            last = share(PageKind::Full).expect("a sequence has pages for its tokens");
        }
        self.trees[PageKind::Full as usize].touch(last, now);
    }

    /// Records a sequence's state, once all its `tokens` have been published. Nothing is copied
    /// unless the sequence goes on.
    pub fn publish_state(
        &mut self,
        root: Digest,
        tokens: &[Symbol],
        id: SequenceId,
        memory: &mut Memory,
    ) {
        let Some((page, settled)) = memory.state(id) else { return };
        let Some(parent) = self.path(root, tokens).parent(settled) else { return };
        let key = Key::of_state(parent, tokens, settled);
        if self.tree(PageKind::State).covering(key.parent, &key.tokens).is_none() {
            self.insert(PageKind::State, key, page, memory);
        }
    }

    /// Makes a snapshot of what has been published for going on from the end of `tokens`.
    pub fn snapshot(&mut self, root: Digest, tokens: &[Symbol]) {
        if self.layout.is_plain() {
            return;
        }
        let path = self.path(root, tokens);
        let pages: Vec<_> = path.snapshot().map(|(kind, step)| (kind, step.digest)).collect();
        // Later pages go first, since the earlier may still serve a shorter prefix.
        pages.into_iter().rev().for_each(|(kind, digest)| self.touch(kind, digest));
    }

    /// Reserves slots for a sequence, evicting the least recently used pages as needed.
    pub fn reserve(&mut self, id: SequenceId, slots: usize, memory: &mut Memory) -> bool {
        while memory.reserve(id, slots).is_err() {
            let Some(kind) = memory.lacking(id, slots) else { return false };
            if !self.evict(kind, u64::MAX, memory) {
                // With no room for a copy of its state, the snapshot of it gives way.
                let own = memory.state(id).filter(|_| kind == PageKind::State).map(|(own, _)| own);
                let kept = own.and_then(|own| self.tree(kind).leaves().find(|it| *it.2 == own));
                let Some((_, digest, _)) = kept else { return false };
                self.remove(kind, digest, memory);
            }
        }
        true
    }

    /// A free page for `key`, if need be by evicting one that has not been used `since`. It must
    /// be filled and then inserted, or else discarded.
    pub fn take_page(
        &mut self,
        kind: PageKind,
        key: &Key,
        since: u64,
        memory: &mut Memory,
    ) -> Option<Page> {
        if memory.pool(kind).free_pages() == 0 {
            self.evict(kind, since, memory);
        }
        memory.pool_mut(kind).keep_new(key.tokens.len())
    }

    /// No page may cover `key` yet.
    pub fn insert(&mut self, kind: PageKind, key: Key, page: Page, memory: &mut Memory) -> Digest {
        let mut now = self.clock;
        if let Some(shorter) = self.tree(kind).superseded_by(&key) {
            now |= self.tree(kind).last_used(shorter) & LASTING;
            self.remove(kind, shorter, memory);
        }
        memory.pool_mut(kind).keep(page);
        self.trees[kind as usize].insert(key, page, now)
    }

    /// Marks a page as used now, and any but a full one as part of a snapshot.
    pub fn touch(&mut self, kind: PageKind, digest: Digest) {
        let now = self.tick() | if kind == PageKind::Full { 0 } else { LASTING };
        self.trees[kind as usize].touch(digest, now);
    }

    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn clear(&mut self, memory: &mut Memory) {
        for (kind, tree) in PageKind::ALL.into_iter().zip(std::mem::take(&mut self.trees)) {
            tree.into_values().for_each(|page| memory.pool_mut(kind).discard(page));
        }
    }

    fn evict(&mut self, kind: PageKind, unused_since: u64, memory: &mut Memory) -> bool {
        let idle = self.tree(kind).leaves().find(|&(used, _, &page)| {
            used & !LASTING < unused_since && !memory.pool(kind).is_in_use(page)
        });
        let Some((_, digest, _)) = idle else { return false };
        self.remove(kind, digest, memory);
        true
    }

    fn remove(&mut self, kind: PageKind, digest: Digest, memory: &mut Memory) {
        if let Some(page) = self.trees[kind as usize].remove(digest) {
            memory.pool_mut(kind).discard(page);
        }
    }
}
