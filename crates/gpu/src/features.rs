//! An adapter's optional features.

use std::fmt;

/// What kernels use if they may, and can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    pub f16: bool,
    pub subgroups: bool,
    pub cooperative_matrices: bool,
}

impl Features {
    pub const ALL: Self = Self { f16: true, subgroups: true, cooperative_matrices: true };
    pub const NONE: Self = Self { f16: false, subgroups: false, cooperative_matrices: false };

    pub(crate) fn and(self, other: Self) -> Self {
        Self::of(self.flags() & other.flags())
    }

    pub(crate) fn of(flags: wgpu::Features) -> Self {
        Self {
            f16: flags.contains(wgpu::Features::SHADER_F16),
            subgroups: flags.contains(wgpu::Features::SUBGROUP),
            cooperative_matrices: flags.contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX),
        }
    }

    pub(crate) fn flags(self) -> wgpu::Features {
        let mut flags = wgpu::Features::empty();
        flags.set(wgpu::Features::SHADER_F16, self.f16);
        flags.set(wgpu::Features::SUBGROUP, self.subgroups);
        flags.set(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX, self.cooperative_matrices);
        flags
    }
}

impl fmt::Display for Features {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = [
            (self.f16, "f16"),
            (self.subgroups, "subgroups"),
            (self.cooperative_matrices, "cooperative matrices"),
        ];
        let names: Vec<_> = named.iter().filter(|(has, _)| *has).map(|(_, name)| *name).collect();
        formatter.pad(&if names.is_empty() { "plain kernels".into() } else { names.join(", ") })
    }
}
