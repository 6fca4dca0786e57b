//! From pixels to the first rows of a vision tower.
//!
//! Patches that will merge into one row are neighbours from the start. Attention does not mind the
//! order, and merging them then moves nothing.

use super::{EncodeError, TowerInput};
use crate::blocks::{Linear, Workspace};

pub(super) const CHANNELS: usize = 3;

pub(super) struct Patches {
    /// Takes a patch as `[channel][frame][y][x]`.
    pub projection: Linear,
    /// Pixels along a side.
    pub size: usize,
    pub frames: usize,
    pub merge: usize,
}

/// The patches of one frame.
pub(super) struct Grid {
    /// Rows and columns.
    pub sides: [usize; 2],
    /// Each patch's row and column, in the order of the tower's rows.
    pub places: Vec<[usize; 2]>,
}

impl Patches {
    /// Pixels beyond the last whole patch are left out, as a convolution leaves them.
    pub fn grid(&self, input: &TowerInput) -> Result<Grid, EncodeError> {
        let (merge, [_, height, width]) = (self.merge, input.size);
        let sides @ [rows, columns] = [height, width].map(|pixels| pixels / self.size);
        if sides.iter().any(|&side| side == 0 || !side.is_multiple_of(merge)) {
            let unit = self.size * merge;
            return Err(input.refuse(format!("its sides must be multiples of {unit} pixels")));
        }
        let place = |index: usize| {
            let (square, within) = (index / (merge * merge), index % (merge * merge));
            let across = columns / merge;
            [square / across * merge + within / merge, square % across * merge + within % merge]
        };
        Ok(Grid { sides, places: (0..rows * columns).map(place).collect() })
    }

    /// The first frame of each run that makes one grid.
    pub fn starts(&self, input: &TowerInput) -> impl Iterator<Item = usize> {
        (0..input.size[0]).step_by(self.frames)
    }

    /// Adds the patches from frame `start` to `hidden`.
    pub fn add(&self, input: &TowerInput, start: usize, grid: &Grid, work: &mut Workspace) {
        let (size, [frames, height, width]) = (self.size, input.size);
        let len = CHANNELS * self.frames * size * size;
        let mut pixels = Vec::with_capacity(grid.places.len() * len);
        for [row, column] in &grid.places {
            for channel in 0..CHANNELS {
                for frame in start..start + self.frames {
                    let plane = frame.min(frames - 1) * CHANNELS + channel;
                    let corner = (plane * height + row * size) * width + column * size;
                    for line in input.values[corner..].chunks(width).take(size) {
                        pixels.extend_from_slice(&line[..size]);
                    }
                }
            }
        }
        work.executor.write(&pixels, len, &mut work.normed);
        work.executor.project(&work.normed, [self.projection.adding_to(&mut work.hidden)]);
    }
}
