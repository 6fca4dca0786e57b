//! The two ways through a group's weights: as they stream from memory, or from an unpacked panel.

use std::array::from_fn;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::arch::{prefetch, prefetch_far};
use super::forms::{Form, Weights, release_sums};
use super::lanes::Lanes;
use super::unpack::Packed;
use crate::input::Input;
use crate::kernels::{MAX_STREAMS, PANEL_TOKENS, Sums};
use crate::matmul::Target;
use crate::matrix::PackedMatrix;

/// Vectors in a panel: it shares the first-level cache with the input that passes over it.
const PANEL_VECTORS: usize = 320;

/// Lines of the next panel's weights that are fetched with each block of each tile.
const PANEL_FETCHES: usize = 3;

/// A block of a larger slab reads bytes beyond its share, so fetching stays this much further ahead.
const SLAB_LEAD: usize = 512;

/// Room for any [`Lanes`].
type Vector = Sums;

type Block<W> = <<W as Weights>::Form as Form>::Block;

/// # Safety
/// `W` must be the unpacker of the matrix's type.
pub(super) unsafe fn streams<L: Lanes, W: Packed>(
    matrix: &PackedMatrix,
    groups: &[usize],
    input: &Input,
    tokens: Range<usize>,
    sums: &mut [Sums],
) {
    let mut starts = [std::ptr::null(); MAX_STREAMS];
    starts.iter_mut().zip(groups).for_each(|(start, &group)| *start = matrix.group(group).as_ptr());
    let starts = &starts[..groups.len()];
    let (blocks, stride) = (matrix.blocks(), input.stride);
    let input = &W::Form::blocks(input)[tokens.start..blocks * stride];
    assert!(tokens.end <= stride && sums.len() == groups.len() * tokens.len());
    match tokens.len() {
        1 => enabled!(stream_tile::<L, W, 1>(starts, blocks, (input, stride), sums)),
        2 => enabled!(stream_tile::<L, W, 2>(starts, blocks, (input, stride), sums)),
        3 => enabled!(stream_tile::<L, W, 3>(starts, blocks, (input, stride), sums)),
        4 => enabled!(stream_tile::<L, W, 4>(starts, blocks, (input, stride), sums)),
        _ => unreachable!("more tokens take the panel"),
    }
}

#[inline(always)]
unsafe fn stream_tile<L: Lanes, W: Packed, const T: usize>(
    groups: &[*const u8],
    blocks: usize,
    (input, stride): (&[Block<W>], usize),
    sums: &mut [Sums],
) {
    let lead = if W::BLOCKS > 1 { SLAB_LEAD } else { 0 };
    for slab in 0..blocks / W::BLOCKS {
        unrolled!(W::BLOCKS, |in_slab| {
            let block = slab * W::BLOCKS + in_slab;
            let input = &*input.as_ptr().add(block * stride).cast();
            for (stream, &group) in groups.iter().enumerate() {
                for line in 0..W::BLOCK_BYTES.div_ceil(64) {
                    L::fetch_ahead(group.wrapping_add(lead + block * W::BLOCK_BYTES + 64 * line));
                }
                let place = sums.as_mut_ptr().add(stream * T).cast::<[[L; 1]; T]>();
                let mut sums = *place;
                W::Form::accumulate([W::at(group, block)], input, &mut sums);
                *place = sums;
            }
        });
    }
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

/// Some tokens' pass over a panel of `G` groups.
struct Pass<'a, F: Form, const G: usize> {
    panel: *const Vector,
    blocks: usize,
    input: *const F::Block,
    /// From one block of a token's input to its next.
    stride: usize,
    /// The next panel's weights are fetched a little at a time, so that memory works meanwhile.
    fetch: [*const u8; G],
    fetch_step: usize,
    /// Whether the sums start here.
    is_first: bool,
    /// Where the sums go, if they end here.
    target: Option<&'a Target<'a>>,
    groups: Range<usize>,
    token: usize,
}

/// # Safety
/// `W` must be the unpacker of the matrix's type, and nobody else may write these outputs.
pub(super) unsafe fn panel<L: Lanes, W: Packed>(
    matrix: &PackedMatrix,
    target: &Target,
    groups: Range<usize>,
    input: &Input,
    tokens: Range<usize>,
) {
    if const { L::PANEL_GROUPS == 1 } {
        panels::<L, W, 1>(matrix, target, groups, input, tokens);
    } else {
        panels::<L, W, 2>(matrix, target, groups, input, tokens);
    }
}

unsafe fn panels<L: Lanes, W: Packed, const G: usize>(
    matrix: &PackedMatrix,
    target: &Target,
    groups: Range<usize>,
    input: &Input,
    tokens: Range<usize>,
) {
    assert!(tokens.len() <= PANEL_TOKENS && tokens.end <= input.stride);
    // An odd last group stands in for its missing neighbour too.
    let starts: [_; G] =
        from_fn(|index| matrix.group((groups.start + index).min(groups.end - 1)).as_ptr());
    let (width, stride) = (matrix.blocks(), input.stride);
    let input = &W::Form::blocks(input)[tokens.start..width * stride];
    let vectors = G * Unpacked::<W::Form>::VECTORS;
    let (slabs, most_slabs) = (width / W::BLOCKS, PANEL_VECTORS / vectors / W::BLOCKS);
    let panel_blocks = slabs.div_ceil(slabs.div_ceil(most_slabs)) * W::BLOCKS;
    let tiles = tokens.len().div_ceil(tile_tokens::<L, W::Form>());
    let mut storage = MaybeUninit::<[Vector; PANEL_VECTORS]>::uninit();
    let mut sums = MaybeUninit::<[[Sums; G]; PANEL_TOKENS]>::uninit();
    let panel = storage.as_mut_ptr().cast::<Vector>();

    for first in (0..width).step_by(panel_blocks) {
        let end = width.min(first + panel_blocks);
        for (index, &start) in starts.iter().enumerate() {
            let out = panel.add(index * Unpacked::<W::Form>::VECTORS).cast();
            enabled!(unpack::<L, W>(start, first..end, out, vectors));
        }
        let upcoming = if end < width { end } else { G * width };
        let mut pass = Pass::<W::Form, G> {
            panel,
            blocks: end - first,
            input: input.as_ptr().add(first * stride),
            stride,
            fetch: starts.map(|start| start.wrapping_add(upcoming * W::BLOCK_BYTES)),
            fetch_step: W::BLOCK_BYTES.div_ceil(tiles * PANEL_FETCHES).min(64),
            is_first: first == 0,
            target: (end == width).then_some(target),
            groups: groups.clone(),
            token: tokens.start,
        };
        pass.run::<L>(sums.as_mut_ptr().cast(), tokens.len(), tiles);
    }
}

const fn tile_tokens<L: Lanes, F: Form>() -> usize {
    if F::FACTORS == 0 { L::FLOAT_TILE } else { L::INTEGER_TILE }
}

/// Each block begins `stride` vectors after the one before.
#[inline(always)]
unsafe fn unpack<L: Lanes, W: Packed>(
    group: *const u8,
    blocks: Range<usize>,
    panel: *mut L,
    stride: usize,
) {
    for slab in blocks.start / W::BLOCKS..blocks.end / W::BLOCKS {
        unrolled!(W::BLOCKS, |in_slab| {
            let block = slab * W::BLOCKS + in_slab;
            let weights = W::at(group, block);
            let out = panel.add((block - blocks.start) * stride);
            for step in 0..W::Form::STEPS {
                out.add(step).write(weights.values(step));
            }
            for index in 0..W::Form::FACTORS {
                out.add(W::Form::STEPS + index).write(weights.factors(index));
            }
        });
    }
}

impl<F: Form, const G: usize> Pass<'_, F, G> {
    unsafe fn run<L: Lanes>(&mut self, sums: *mut [Sums; G], tokens: usize, tiles: usize) {
        let mut done = 0;
        for tiles_left in (1..=tiles).rev() {
            // Tiles of even size: a last one with a single token would run at half speed.
            let (count, sums) = ((tokens - done).div_ceil(tiles_left), sums.add(done));
            macro_rules! by_tokens {
                ($($count:literal)+) => {
                    match count {
                        $($count if const { $count <= tile_tokens::<L, F>() } => {
                            self.tile::<L, $count>(sums.cast())
                        })+
                        _ => unreachable!("no form has a larger tile"),
                    }
                };
            }
            by_tokens!(1 2 3 4 5 6 7 8 9 10 11 12);
            done += count;
        }
    }

    /// Adds the panel's products to the next `T` tokens' sums.
    #[inline(always)]
    unsafe fn tile<L: Lanes, const T: usize>(&mut self, place: *mut [[L; G]; T]) {
        enabled!({
            let holds_sums = L::HOLDS_SUMS || F::FACTORS == 0;
            let mut sums = if self.is_first { [[L::splat(0); G]; T] } else { *place };
            if self.is_first && !holds_sums {
                *place = sums;
            }
            let Self { panel, blocks, input, stride, mut fetch, fetch_step, token, .. } = *self;
            // Each token's output lies on a page of its own, where nothing else would fetch it.
            if let Some(target) = self.target {
                for token in token..token + T {
                    for group in 0..G {
                        prefetch(target.address(self.groups.start + group, token));
                    }
                }
            }
            for block in 0..blocks {
                let mut weights = [Unpacked::<F>(panel, PhantomData); G];
                for group in 0..G {
                    weights[group].0 = panel.add((block * G + group) * Unpacked::<F>::VECTORS);
                    for _ in 0..PANEL_FETCHES {
                        prefetch_far(fetch[group]);
                        fetch[group] = fetch[group].wrapping_add(fetch_step);
                    }
                }
                let input = &*input.add(block * stride).cast();
                if holds_sums {
                    F::accumulate(weights, input, &mut sums);
                } else {
                    F::accumulate(weights, input, &mut *place);
                    release_sums::<L>();
                }
            }
            if holds_sums {
                *place = sums;
            }
            (self.input, self.fetch) = (input.wrapping_add(T), fetch);
            self.token += T;
            if let Some(target) = self.target {
                for (token, sums) in (token..).zip(&*place.cast::<[[Sums; G]; T]>()) {
                    for (group, &sums) in self.groups.clone().zip(sums) {
                        target.write(group, token, sums);
                    }
                }
            }
        });
    }
}
