//! Which shader multiplies, given the count of tokens and what the adapter has.

use tokenmill_formats::WeightType;
use wgpu::CooperativeScalarType::{F16, F32};

use super::layout::{GROUP, UNIT};
use super::matrix::{Constants, PackedMatrix, Parts};
use crate::device::Device;

/// Up to so many tokens stream the weights. A tile would be mostly empty, and the tiles too few to
/// occupy a GPU.
const MOST_STREAMED: usize = 16;

/// Threads that fill a tile: one for each run of each of its rows.
const TILE_THREADS: u32 = 2 * Way::Tile as u32;

/// How tokens pass over the weights. The number is the most that a workgroup takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    One = 1,
    Few = 4,
    Tile = 64,
}

impl Way {
    /// For so many tokens that meet the same matrix.
    pub fn of(tokens: usize) -> Self {
        match tokens {
            0 | 1 => Self::One,
            2..=MOST_STREAMED => Self::Few,
            _ => Self::Tile,
        }
    }

    pub fn tokens(self) -> usize {
        self as usize
    }

    /// The matrix's rows in a workgroup.
    pub fn band(self) -> usize {
        if self == Self::Tile { self.tokens() } else { GROUP }
    }

    /// Whether weights and input are rounded to f16. F32 and BF16 weights could lie outside its range.
    pub fn uses_halves(self, device: &Device, matrix: &PackedMatrix) -> bool {
        let fits = !matches!(matrix.weight_type, WeightType::F32 | WeightType::BF16);
        self == Self::Tile && device.features.f16 && fits
    }

    pub fn shader(self, device: &Device, matrix: &PackedMatrix) -> (Parts, Constants) {
        let (unpacking, mut constants) = matrix.shader();
        let mut parts = match self {
            Self::Tile => tiled(device, self.uses_halves(device, matrix), &mut constants),
            Self::One | Self::Few => streamed(device, matrix.units(), &mut constants),
        };
        parts.push(include_str!("product.wgsl"));
        parts.extend(unpacking);
        let is_ragged = !matrix.columns.is_multiple_of(UNIT);
        constants.extend([("TOKENS", self as u32), ("IS_RAGGED", is_ragged.into())]);
        (parts, constants)
    }
}

fn streamed(device: &Device, units: usize, constants: &mut Constants) -> Parts {
    // As many loads in flight as still leaves each thread two units.
    let slices = match units {
        ..32 => 8,
        32..64 => 16,
        _ => 32,
    };
    constants.push(("THREADS", slices * GROUP as u32));
    let sum = match device.features.subgroups {
        true => include_str!("stream_subgroups.wgsl"),
        false => include_str!("stream_plain.wgsl"),
    };
    Parts::from_slice(&[include_str!("stream.wgsl"), sum])
}

fn tiled(device: &Device, is_half: bool, constants: &mut Constants) -> Parts {
    macro_rules! cooperative {
        ($side:literal) => {
            concat!(
                concat!("alias Inputs = coop_mat", $side, "x", $side, "<Element, A>;\n"),
                concat!("alias Weights = coop_mat", $side, "x", $side, "<Element, B>;\n"),
                concat!("alias Sums = coop_mat", $side, "x", $side, "<f32, C>;\n"),
                concat!("const SIDE = ", $side, "u;\n"),
                include_str!("tile_cooperative.wgsl"),
            )
        };
    }
    const ENABLE: &str = "enable wgpu_cooperative_matrix;";
    // Four subgroups at least, whatever size the driver gives them.
    let threads = TILE_THREADS.max(4 * device.subgroup_sizes.1);
    let (directive, arithmetic, threads) = match cooperative_side(device, is_half, threads) {
        Some(16) => (ENABLE, cooperative!(16), threads),
        Some(_) => (ENABLE, cooperative!(8), threads),
        None => ("", include_str!("tile_plain.wgsl"), TILE_THREADS),
    };
    let element = if is_half { "enable f16; alias Element = f16;" } else { "alias Element = f32;" };
    constants.extend([("THREADS", threads), ("IS_HALF", is_half.into())]);
    Parts::from_slice(&[directive, element, arithmetic, include_str!("tile.wgsl")])
}

/// The largest square shape that the adapter multiplies with sums in f32.
fn cooperative_side(device: &Device, is_half: bool, threads: u32) -> Option<u32> {
    let is_usable = device.features.subgroups && threads <= most_threads(device);
    let types = (if is_half { F16 } else { F32 }, F32);
    [16, 8].into_iter().filter(|_| is_usable).find(|&side| {
        device.cooperative.iter().any(|shape| {
            [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
                && (shape.ab_type, shape.cr_type) == types
                && !shape.saturating_accumulation
        })
    })
}

fn most_threads(device: &Device) -> u32 {
    let limits = &device.limits;
    limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x)
}

#[cfg(test)]
mod tests {
    use tokenmill_backend::MatrixSource;

    use super::*;
    use crate::Features;
    use crate::kernel::Kernel;
    use crate::tests::{device, portability, skipped};

    /// Lavapipe can run only the first.
    #[test]
    fn each_cooperative_shape_is_chosen_and_gives_a_valid_shader() {
        if skipped() {
            return;
        }
        let mut device = device(Features::NONE);
        device.features = Features::ALL;
        let cases = [
            (WeightType::Q4_0, 8, F16, "coop_mat8x8<"),
            (WeightType::Q4_0, 16, F16, "coop_mat16x16<"),
            (WeightType::BF16, 8, F32, "coop_mat8x8<"),
            (WeightType::BF16, 16, F16, "fn four_lines("),
        ];
        for (weight_type, side, ab_type, sign) in cases {
            device.cooperative = vec![wgpu::CooperativeMatrixProperties {
                m_size: side,
                n_size: side,
                k_size: side,
                ab_type,
                cr_type: F32,
                saturating_accumulation: false,
            }];
            let read = &|_, _: &mut [u8]| Ok(());
            let source = MatrixSource { count: 1, rows: 1, columns: UNIT, weight_type, read };
            let matrix = PackedMatrix::load(&device, &source).unwrap();
            let (parts, constants) = Way::Tile.shader(&device, &matrix);
            let text = Kernel { name: "tile", parts: &parts, constants: &constants }.source();
            assert!(text.contains(sign), "{weight_type} on {side}");
            portability::check("tile", &text);
        }
    }
}
