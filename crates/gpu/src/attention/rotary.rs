//! Rotary position embedding.

use tokenmill_backend::{Pairing, Rotary};

use crate::kernel::Kernel;
use crate::recorder::{Recorder, flat};
use crate::rows::Rows;

const THREADS: usize = 128;

/// The host computes them, since a GPU's sine is accurate only within half a turn of zero.
pub(crate) fn angles(
    rec: &mut Recorder,
    rotary: &Rotary,
    positions: &[[u32; 3]],
    angles: &mut Rows,
) {
    let width = 2 * rotary.frequencies.len();
    let mut values = vec![0.0; positions.len() * width];
    for (row, &position) in positions.iter().enumerate() {
        rotary.angles(position, &mut values[row * width..][..width]);
    }
    angles.fill(rec, &values, width);
}

pub(crate) fn rotate(rec: &mut Recorder, rotary: &Rotary, angles: &Rows, rows: &mut Rows) {
    let (heads, pairs) = (rows.len() / rotary.head_size, rotary.frequencies.len());
    assert!(rows.count() <= angles.count() && angles.width() == 2 * pairs);
    let kernel = Kernel {
        name: "rotate",
        parts: &[include_str!("shaders/rotate.wgsl")],
        constants: &[("THREADS", THREADS as u32)],
    };
    let (row_heads, is_adjacent) =
        (rows.width() / rotary.head_size, rotary.pairing == Pairing::Adjacent);
    let params = [heads, row_heads, rotary.head_size, pairs, is_adjacent.into()];
    rec.dispatch(
        &kernel,
        &params.map(|value| value as u32),
        &[angles.read(), rows.write()],
        flat((heads * pairs).div_ceil(THREADS)),
        angles.bytes() + 4 * heads * pairs * size_of::<f32>(),
    );
}
