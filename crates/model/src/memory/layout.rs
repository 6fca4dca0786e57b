//! The kinds of page that a model uses, and how many of each it gets.

use tokenmill_backend::{MAX_REVOCABLE, PAGE_TOKENS};

/// Slots that a sequence keeps behind its window, so that it can take rows back.
const WINDOW_SLACK: usize = 16;

/// A window pool has this much room for the rows of a prompt, beyond one window.
const CHUNK_PAGES: usize = 8;

const USUAL_PAGES: usize = Footprint::USUAL_TOKENS / PAGE_TOKENS;
const PAGES_PER_STATE: usize = USUAL_PAGES / 2;

/// Where every layer has a window, full pages hold nothing and only name prefixes.
const EMPTY_PAGES_PER_PAGE: usize = 16;

/// Each kind has a pool, and a page's number is the same in every layer of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageKind {
    /// Keys and values in the layers that see the whole sequence.
    Full,
    /// Those in the layers that see only a window.
    Window,
    /// One sequence's state in the recurrent layers.
    State,
}

impl PageKind {
    pub const ALL: [Self; 3] = [Self::Full, Self::Window, Self::State];
}

/// What a sequence has besides full pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The longest of any layer.
    pub window: Option<usize>,
    pub is_recurrent: bool,
}

impl Layout {
    pub fn has(&self, kind: PageKind) -> bool {
        match kind {
            PageKind::Full => true,
            PageKind::Window => self.window.is_some(),
            PageKind::State => self.is_recurrent,
        }
    }

    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// The first window page that the row after `len` slots reads or writes.
    pub fn first_window_page(&self, len: usize) -> usize {
        (len + 1).saturating_sub(self.window.unwrap_or(usize::MAX)) / PAGE_TOKENS
    }

    /// The first window page that a sequence of `len` slots holds on to.
    pub(crate) fn first_kept_page(&self, len: usize) -> usize {
        self.first_window_page(len.saturating_sub(WINDOW_SLACK))
    }

    /// The most rows that a sequence is sure to be able to take back.
    pub fn max_rewind(&self) -> usize {
        match self {
            Self { is_recurrent: true, .. } => MAX_REVOCABLE,
            Self { window: Some(_), .. } => WINDOW_SLACK,
            _ => usize::MAX,
        }
    }

    /// The most window pages that a sequence needs for one more row.
    pub fn window_pages(&self) -> usize {
        self.window.map_or(0, |window| (window + WINDOW_SLACK).div_ceil(PAGE_TOKENS) + 1)
    }
}

/// What a model's cache costs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub layout: Layout,
    /// Of one page of each kind.
    pub page_bytes: [usize; 3],
}

impl Footprint {
    /// The length of conversation that pools are sized for. Each gets a window and two states.
    pub const USUAL_TOKENS: usize = 2048;

    /// The pages of each kind for a cache of `tokens`, which then holds any one sequence of that
    /// length. Windows and states are for `covered` of them being in conversations of usual length.
    pub fn capacity(&self, tokens: usize, covered: usize) -> [usize; 3] {
        let (pages, covered) = (tokens.div_ceil(PAGE_TOKENS), covered / PAGE_TOKENS);
        let window = self.layout.window_pages();
        let windows = (covered * window.min(USUAL_PAGES) / USUAL_PAGES).max(window + CHUNK_PAGES);
        let is_empty = self.page_bytes[0] == 0 && !self.layout.is_plain();
        [
            if is_empty { pages * EMPTY_PAGES_PER_PAGE } else { pages },
            if window > 0 { windows.min(pages) } else { 0 },
            if self.layout.is_recurrent { (covered / PAGES_PER_STATE).max(1) } else { 0 },
        ]
    }

    /// What each pool of [`Self::capacity`] takes once it is full.
    pub fn bytes(&self, tokens: usize, covered: usize) -> [u64; 3] {
        let pages = self.capacity(tokens, covered);
        [0, 1, 2].map(|kind| (pages[kind] as u64).saturating_mul(self.page_bytes[kind] as u64))
    }
}
