//! What the disk cache and transfers have in common: pages that are kept outside the cache.

use tokenmill_model::{Layout, Page, PageKind};

use crate::Core;
use crate::prefix::{Digest, Key, Path, Symbol, Tree};

pub(crate) trait PageSource {
    fn find(&self, layout: Layout, root: Digest, tokens: &[Symbol]) -> Found;

    /// Fills `page` from an entry. False if that is damaged or gone.
    fn restore(&self, kind: PageKind, key: &Key, page: Page, core: &mut dyn Core) -> bool;
}

/// The longest prefix of some tokens from which a source lets a sequence go on.
pub(crate) struct Found {
    pub len: usize,
    /// How far the full pages alone go.
    pub known: usize,
    /// Each with how much of its key counts.
    pub entries: Vec<(PageKind, Key, usize)>,
}

impl Found {
    /// `tree` has the keys of all three kinds.
    pub fn within<T>(tree: &Tree<T>, layout: Layout, root: Digest, tokens: &[Symbol]) -> Self {
        let hit = Path::new([tree; 3], layout, root, tokens).hit();
        let entries = PageKind::ALL.into_iter().zip(hit.pages).flat_map(|(kind, steps)| {
            steps.into_iter().map(move |step| (kind, step.key.clone(), step.matched))
        });
        Self { len: hit.len, known: hit.known, entries: entries.collect() }
    }
}

/// A page of zeros of each kind, once its size is known.
#[derive(Default)]
pub(crate) struct Blanks([Option<Vec<u8>>; 3]);

impl Blanks {
    pub fn wipe(&mut self, kind: PageKind, page: Page, core: &mut dyn Core) {
        let blank = &mut self.0[kind as usize];
        if blank.is_none() {
            *blank = core.save_page(kind, page).ok().map(|bytes| vec![0; bytes.len()]);
        }
        if let Some(blank) = blank {
            core.restore_page(kind, page, blank);
        }
    }
}
