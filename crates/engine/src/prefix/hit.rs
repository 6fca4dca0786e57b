//! Finding the longest prefix from which a sequence can go on.
//!
//! That takes the full pages of the whole prefix, the window pages of its end, and a state that
//! can be wound back to it. All three kinds are found by the full page before them.

use tokenmill_model::{Layout, MAX_REVOCABLE, PAGE_TOKENS, PageKind};

use super::tree::{Digest, Key, Step, Symbol, Tree, closed_len, common_len};

/// A state's key: a count, less than a page of settled tokens, and the revocable ones.
pub(crate) const MAX_KEY_LEN: usize = PAGE_TOKENS + MAX_REVOCABLE;

impl Digest {
    /// The parent in the keys of a kind. Only full pages have parents that exist, so the others
    /// are all leaves, and are evicted on their own.
    pub fn for_kind(mut self, kind: PageKind) -> Self {
        self.0[0] ^= kind as u8;
        self
    }
}

impl Key {
    /// For the state after `tokens`. `parent` is the last full page within its `settled` rows.
    pub fn of_state(parent: Digest, tokens: &[Symbol], settled: usize) -> Self {
        let offset = settled % PAGE_TOKENS;
        let tokens = [&[offset as Symbol], &tokens[settled - offset..]].concat();
        Self { parent: parent.for_kind(PageKind::State), tokens: tokens.into() }
    }
}

pub(crate) struct Hit<'a, T> {
    pub len: usize,
    /// How far the full pages alone go.
    pub known: usize,
    /// Of each kind, in order.
    pub pages: [Vec<Step<'a, T>>; 3],
    /// The state's settled rows.
    pub settled: usize,
}

/// The full pages along the longest known prefix of some tokens.
pub(crate) struct Path<'a, 'b, T> {
    /// Of each kind. They may be one and the same.
    trees: [&'a Tree<T>; 3],
    layout: Layout,
    root: Digest,
    /// Cut to what the pages hold.
    tokens: &'b [Symbol],
    pages: Vec<Step<'a, T>>,
}

impl<'a, 'b, T> Path<'a, 'b, T> {
    pub fn new(
        trees: [&'a Tree<T>; 3],
        layout: Layout,
        root: Digest,
        tokens: &'b [Symbol],
    ) -> Self {
        let pages: Vec<_> = trees[PageKind::Full as usize].walk(root, tokens).collect();
        let tokens = &tokens[..pages.iter().map(|step| step.matched).sum()];
        Self { trees, layout, root, tokens, pages }
    }

    /// The last full page that lies wholly within `len` tokens, if those are known.
    pub fn parent(&self, len: usize) -> Option<Digest> {
        (len <= self.tokens.len()).then(|| self.before(len / PAGE_TOKENS))
    }

    pub fn hit(mut self) -> Hit<'a, T> {
        let mut len = self.tokens.len();
        let state = loop {
            len = self.window_end(len);
            let closed = closed_len(&self.tokens[..len]);
            if closed < len {
                len = closed;
                continue;
            }
            let state = self.states(len).max_by_key(|(end, ..)| *end);
            match state.as_ref().map_or(0, |(end, ..)| *end) {
                end if end < len && self.layout.is_recurrent => len = end,
                _ => break state,
            }
        };
        let window = self.window(len, len).collect();
        let settled = state.as_ref().map_or(0, |(_, settled, _)| *settled);
        self.pages.truncate(len.div_ceil(PAGE_TOKENS));
        let pages = [self.pages, window, state.into_iter().map(|(.., step)| step).collect()];
        Hit { len, known: self.tokens.len(), pages, settled }
    }

    /// The window pages and states that there are for going on from the last few of the tokens.
    pub fn snapshot(&self) -> impl Iterator<Item = (PageKind, Step<'a, T>)> {
        let len = self.tokens.len();
        let window = self.window(len.saturating_sub(MAX_REVOCABLE), len);
        let states = self.states(len).filter(move |(end, ..)| *end == len);
        (window.map(|step| (PageKind::Window, step)))
            .chain(states.map(|(.., step)| (PageKind::State, step)))
    }

    fn before(&self, page: usize) -> Digest {
        page.checked_sub(1).map_or(self.root, |page| self.pages[page].digest)
    }

    fn window_page(&self, page: usize, len: usize) -> Option<Step<'a, T>> {
        let tokens = &self.tokens[page * PAGE_TOKENS..len.min((page + 1) * PAGE_TOKENS)];
        let parent = self.before(page).for_kind(PageKind::Window);
        self.trees[PageKind::Window as usize].closest(parent, tokens)
    }

    /// The pages within `len` tokens that the rows from `first` on read.
    fn window(&self, first: usize, len: usize) -> impl Iterator<Item = Step<'a, T>> {
        let end = if self.layout.window.is_some() { len.div_ceil(PAGE_TOKENS) } else { 0 };
        (self.layout.first_window_page(first)..end)
            .filter_map(move |page| self.window_page(page, len))
    }

    /// The greatest length up to `len` whose window has no gap.
    fn window_end(&self, mut len: usize) -> usize {
        let mut page = len.div_ceil(PAGE_TOKENS);
        while self.layout.window.is_some() && page > self.layout.first_window_page(len) {
            page -= 1;
            let matched = self.window_page(page, len).map_or(0, |step| step.matched);
            if matched < PAGE_TOKENS {
                len = page * PAGE_TOKENS + matched;
            }
        }
        len
    }

    /// The states that serve a prefix of `len` tokens, each after its length and its settled rows.
    fn states(&self, len: usize) -> impl Iterator<Item = (usize, usize, Step<'a, T>)> {
        let pages = if self.layout.is_recurrent && len > 0 { len / PAGE_TOKENS + 1 } else { 0 };
        (0..pages).flat_map(move |page| {
            let (start, tree) = (page * PAGE_TOKENS, self.trees[PageKind::State as usize]);
            tree.children(self.before(page).for_kind(PageKind::State)).filter_map(move |step| {
                let (&offset, tokens) = step.key.tokens.split_first()?;
                let matched = common_len(tokens, &self.tokens[start..len]);
                let (end, settled) = (start + matched, start + offset as usize);
                (end >= settled.max(1)).then_some((
                    end,
                    settled,
                    Step { matched: matched + 1, ..step },
                ))
            })
        })
    }
}
