//! llguidance merges schemas by copying, and does not count the copies. This estimates them.

/// The bytes of text that cost as much to copy as one schema.
const BYTES_PER_NODE: usize = 256;

#[derive(Clone, Copy)]
pub struct Size {
    /// With references written out.
    pub nodes: usize,
    /// The most alternatives at one place, each of which gets a copy of what is merged in.
    branches: usize,
    /// The most members listed at one place, each of which gets a copy of the other's filler.
    members: usize,
    /// The nodes of the largest schema for unlisted members.
    filler: usize,
}

impl Size {
    pub const LEAF: Self = Self { nodes: 1, branches: 1, members: 0, filler: 0 };

    pub fn of_text(bytes: usize) -> Self {
        Self { nodes: 1 + bytes / BYTES_PER_NODE, ..Self::LEAF }
    }

    pub fn add_members(&mut self, members: &[Self]) {
        members.iter().for_each(|member| self.add(*member));
        self.members = self.members.max(members.len());
    }

    pub fn add_filler(&mut self, filler: Self) {
        self.add(filler);
        self.filler = self.filler.max(filler.nodes - 1);
    }

    pub fn add(&mut self, inner: Self) {
        self.nodes = self.nodes.saturating_add(inner.nodes);
        self.branches = self.branches.max(inner.branches);
        self.members = self.members.max(inner.members);
        self.filler = self.filler.max(inner.filler);
    }

    pub fn any_of(options: &[Self]) -> Self {
        let mut size = Self::LEAF;
        options.iter().for_each(|option| size.add(*option));
        let branches = options.iter().map(|option| option.branches).fold(0, usize::saturating_add);
        Self { branches: branches.max(1), ..size }
    }

    pub fn all_of(parts: &[Self]) -> Self {
        let merge = |a: Self, b: Self| {
            let copies = |a: Self, b: Self| {
                a.nodes
                    .saturating_add(a.filler.saturating_mul(b.members))
                    .saturating_mul(b.branches)
            };
            Self {
                nodes: copies(a, b).saturating_add(copies(b, a)),
                branches: a.branches.saturating_mul(b.branches),
                members: a.members.saturating_add(b.members),
                filler: a.filler.saturating_add(b.filler),
            }
        };
        parts.iter().copied().reduce(merge).unwrap_or(Self::LEAF)
    }
}
