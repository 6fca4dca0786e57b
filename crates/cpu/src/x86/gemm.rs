//! The two ways through a group's weights: as they stream from memory, or from an unpacked panel.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::forms::{Form, Weights};
use super::lanes::Lanes;
use super::math::prefetch_far;
use super::unpack::Packed;
use crate::input::Input;
use crate::kernels::{MAX_STREAMS, Sums};
use crate::matrix::PackedMatrix;

/// Vectors in a panel: it shares the first-level cache with the input that passes over it.
const PANEL_VECTORS: usize = 320;

/// Lines of the next panel's weights that are fetched with each block of each tile.
const PANEL_FETCHES: usize = 3;

/// Room for any [`Lanes`].
type Vector = Sums;

type Block<W> = <<W as Weights>::Form as Form>::Block;

/// Evaluates a call in a function of its own that has `L`'s instructions.
macro_rules! enabled {
    ($call:expr) => {
        L::enable(
            #[inline(always)]
            move || $call,
        )
    };
}

/// Runs the body for each block of a slab with a constant number, so that unpackers do not branch.
macro_rules! for_each_block {
    ($packed:ty, $first:expr, |$block:ident| $body:block) => {
        for_each_block!($packed, $first, |$block| $body, 0 1 2 3 4 5 6 7)
    };
    ($packed:ty, $first:expr, |$block:ident| $body:block, $($number:literal)+) => {
        $(if $number < <$packed>::BLOCKS {
            let $block = $first + $number;
            $body
        })+
    };
}

/// # Safety
/// `W` must be the unpacker of the matrix's type.
pub(super) unsafe fn streams<L: Lanes, W: Packed>(
    matrix: &PackedMatrix,
    groups: &[usize],
    input: &Input,
    sums: &mut [Sums],
) {
    let mut starts = [std::ptr::null(); MAX_STREAMS];
    starts.iter_mut().zip(groups).for_each(|(start, &group)| *start = matrix.group(group).as_ptr());
    let (starts, tokens) = (&starts[..groups.len()], sums.len() / groups.len());
    let input = &W::Form::blocks(input)[..tokens * matrix.blocks()];
    match tokens {
        1 => enabled!(stream_tile::<L, W, 1>(starts, input, sums)),
        2 => enabled!(stream_tile::<L, W, 2>(starts, input, sums)),
        3 => enabled!(stream_tile::<L, W, 3>(starts, input, sums)),
        4 => enabled!(stream_tile::<L, W, 4>(starts, input, sums)),
        _ => unreachable!("more tokens take the panel"),
    }
}

#[inline(always)]
unsafe fn stream_tile<L: Lanes, W: Packed, const T: usize>(
    groups: &[*const u8],
    input: &[Block<W>],
    sums: &mut [Sums],
) {
    let blocks = input.len() / T;
    for slab in 0..blocks / W::BLOCKS {
        for_each_block!(W, slab * W::BLOCKS, |block| {
            let input = token_blocks::<_, T>(input.as_ptr().add(block), blocks);
            for (stream, &group) in groups.iter().enumerate() {
                for line in 0..W::BLOCK_BYTES.div_ceil(64) {
                    L::fetch_ahead(group.wrapping_add(block * W::BLOCK_BYTES + 64 * line));
                }
                let place = sums.as_mut_ptr().add(stream * T).cast::<[L; T]>();
                let mut sums = *place;
                W::Form::accumulate(W::at(group, block), input, &mut sums);
                *place = sums;
            }
        });
    }
}

#[inline(always)]
unsafe fn token_blocks<B, const T: usize>(first: *const B, stride: usize) -> [*const B; T] {
    let mut blocks = [first; T];
    for token in 0..T {
        blocks[token] = first.add(token * stride);
    }
    blocks
}

/// A block of a panel: its values, then its factors.
struct Unpacked<F>(*const Vector, PhantomData<F>);

impl<F: Form> Unpacked<F> {
    const VECTORS: usize = F::STEPS + F::FACTORS;
}

impl<F> Clone for Unpacked<F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F> Copy for Unpacked<F> {}

impl<F: Form> Weights for Unpacked<F> {
    type Form = F;

    #[inline(always)]
    unsafe fn values<L: Lanes>(self, step: usize) -> L {
        *self.0.add(step).cast()
    }

    #[inline(always)]
    unsafe fn factors<L: Lanes>(self, index: usize) -> L {
        self.values(F::STEPS + index)
    }
}

/// Some tokens' pass over a panel.
struct Pass<F: Form> {
    panel: *const Vector,
    blocks: usize,
    input: *const F::Block,
    /// Blocks from one token's input to the next one's.
    stride: usize,
    /// The next panel's weights are fetched a little at a time, so that memory works meanwhile.
    fetch: *const u8,
    fetch_step: usize,
}

/// # Safety
/// `W` must be the unpacker of the matrix's type.
pub(super) unsafe fn panel<L: Lanes, W: Packed>(
    matrix: &PackedMatrix,
    group: usize,
    input: &Input,
    tokens: Range<usize>,
    sums: &mut [Sums],
) {
    let (stride, group) = (matrix.blocks(), matrix.group(group).as_ptr());
    let input = &W::Form::blocks(input)[tokens.start * stride..tokens.end * stride];
    let sums = &mut sums[..tokens.len()];
    let vectors = Unpacked::<W::Form>::VECTORS;
    let (slabs, most_slabs) = (stride / W::BLOCKS, PANEL_VECTORS / vectors / W::BLOCKS);
    let panel_blocks = slabs.div_ceil(slabs.div_ceil(most_slabs)) * W::BLOCKS;
    let tiles = tokens.len().div_ceil(tile_tokens::<L, W::Form>());
    let mut storage = MaybeUninit::<[Vector; PANEL_VECTORS]>::uninit();
    let panel = storage.as_mut_ptr().cast::<Vector>();

    for first in (0..stride).step_by(panel_blocks) {
        let blocks = panel_blocks.min(stride - first);
        enabled!(unpack::<L, W>(group, first..first + blocks, panel.cast()));
        let mut pass = Pass::<W::Form> {
            panel,
            blocks,
            input: input.as_ptr().add(first),
            stride,
            fetch: group.add((first + blocks) * W::BLOCK_BYTES),
            fetch_step: W::BLOCK_BYTES.div_ceil(tiles * PANEL_FETCHES).min(64),
        };
        let mut rest = &mut *sums;
        for tiles_left in (1..=tiles).rev() {
            // Tiles of even size: a last one with a single token would run at half speed.
            let sums;
            (sums, rest) = rest.split_at_mut(rest.len().div_ceil(tiles_left));
            let (pass, most) = (&mut pass, tile_tokens::<L, W::Form>());
            match sums.len() {
                1 => pass.tile::<L, 1>(sums),
                2 => pass.tile::<L, 2>(sums),
                3 => pass.tile::<L, 3>(sums),
                4 => pass.tile::<L, 4>(sums),
                5 if most >= 5 => pass.tile::<L, 5>(sums),
                6 if most >= 6 => pass.tile::<L, 6>(sums),
                7 if most >= 7 => pass.tile::<L, 7>(sums),
                8 if most >= 8 => pass.tile::<L, 8>(sums),
                _ => unreachable!("no form has a larger tile"),
            }
        }
    }
}

const fn tile_tokens<L: Lanes, F: Form>() -> usize {
    if F::FACTORS == 0 { L::FLOAT_TILE } else { L::INTEGER_TILE }
}

#[inline(always)]
unsafe fn unpack<L: Lanes, W: Packed>(group: *const u8, blocks: Range<usize>, panel: *mut L) {
    for slab in blocks.start / W::BLOCKS..blocks.end / W::BLOCKS {
        for_each_block!(W, slab * W::BLOCKS, |block| {
            let weights = W::at(group, block);
            let out = panel.add((block - blocks.start) * Unpacked::<W::Form>::VECTORS);
            for step in 0..W::Form::STEPS {
                out.add(step).write(weights.values(step));
            }
            for index in 0..W::Form::FACTORS {
                out.add(W::Form::STEPS + index).write(weights.factors(index));
            }
        });
    }
}

impl<F: Form> Pass<F> {
    /// Adds the panel's products to the next `T` tokens' sums.
    #[inline(always)]
    unsafe fn tile<L: Lanes, const T: usize>(&mut self, sums: &mut [Sums]) {
        enabled!({
            let place = sums.as_mut_ptr().cast::<[L; T]>();
            let mut sums = *place;
            let Self { panel, blocks, input, stride, mut fetch, fetch_step } = *self;
            for block in 0..blocks {
                for _ in 0..PANEL_FETCHES {
                    prefetch_far(fetch);
                    fetch = fetch.wrapping_add(fetch_step);
                }
                let weights = Unpacked::<F>(panel.add(block * Unpacked::<F>::VECTORS), PhantomData);
                F::accumulate(weights, token_blocks::<_, T>(input.add(block), stride), &mut sums);
            }
            *place = sums;
            (self.input, self.fetch) = (input.wrapping_add(T * stride), fetch);
        });
    }
}
