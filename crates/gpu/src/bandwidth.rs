//! How fast the device reads its own memory, which bounds how fast it decodes.

use std::time::Instant;

use tokenmill_backend::BackendError;

use crate::Gpu;
use crate::kernel::Kernel;
use crate::recorder::flat;

const LANES: u32 = 256;
const LOADS: u32 = 16;
const GROUP_BYTES: usize = 16 * (LANES * LOADS) as usize;

/// Passes in a submission, so that its own cost is a small share.
const PASSES: usize = 8;
const TRIALS: usize = 3;

static STREAM: Kernel = Kernel {
    name: "bandwidth",
    parts: &[include_str!("bandwidth.wgsl")],
    constants: &[("LANES", LANES), ("LOADS", LOADS)],
};

impl Gpu {
    /// Bytes a second in the best of a few trials, reading about `bytes` of new memory over and
    /// over. That should be several times the device's largest cache.
    pub fn measure_bandwidth(&self, bytes: usize) -> Result<f64, BackendError> {
        let pieces = bytes.div_ceil(self.device.max_binding).max(1);
        let groups = (bytes / pieces / GROUP_BYTES).max(1);
        let piece_bytes = groups * GROUP_BYTES;
        let pieces = (0..pieces).map(|_| self.device.allocate(piece_bytes, "measuring bandwidth"));
        let (pieces, mut rec) = (pieces.collect::<Result<Vec<_>, _>>()?, self.recorder());
        let mut run = |fills: bool, passes: usize| {
            for piece in pieces.iter().cycle().take(passes * pieces.len()) {
                let parameters = [groups as u32, fills.into()];
                rec.dispatch(&STREAM, &parameters, &[piece.write()], flat(groups), piece_bytes);
            }
            let start = Instant::now();
            rec.finish(&mut []).map(|()| start.elapsed().as_secs_f64())
        };
        // Some devices compress zeros.
        run(true, 1)?;
        let mut seconds = f64::INFINITY;
        for _ in 0..TRIALS {
            seconds = seconds.min(run(false, PASSES)?);
        }
        Ok((PASSES * pieces.len() * piece_bytes) as f64 / seconds)
    }
}
