//! Recorded work, and handing it to wgpu.

use smallvec::SmallVec;

use crate::kernel::MAX_PARAMETER_WORDS;
use crate::memory::Memory;

pub(super) enum Command {
    Dispatch(Dispatch),
    /// From the uploads, if `from` is none.
    Copy {
        from: Option<Memory>,
        from_offset: u64,
        to: Memory,
        to_offset: u64,
        bytes: u64,
    },
}

pub(super) struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    pub buffers: wgpu::BindGroup,
    pub parameters: SmallVec<[u8; 4 * MAX_PARAMETER_WORDS]>,
    pub groups: [u32; 3],
}

/// Neighbouring dispatches share a pass, in which wgpu puts the barriers that they need.
pub(super) fn encode(
    commands: &[Command],
    uploads: &wgpu::Buffer,
    tables: &wgpu::BindGroup,
    encoder: &mut wgpu::CommandEncoder,
) {
    for run in
        commands.chunk_by(|a, b| matches!((a, b), (Command::Dispatch(_), Command::Dispatch(_))))
    {
        match &run[0] {
            Command::Copy { from, from_offset, to, to_offset, bytes } => {
                let from = from.as_ref().map_or(uploads, Memory::raw);
                encoder.copy_buffer_to_buffer(from, *from_offset, to.raw(), *to_offset, *bytes);
            }
            Command::Dispatch(_) => {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                pass.set_bind_group(1, tables, &[]);
                for command in run {
                    let Command::Dispatch(dispatch) = command else { continue };
                    let [x, y, z] = dispatch.groups;
                    pass.set_pipeline(&dispatch.pipeline);
                    pass.set_bind_group(0, &dispatch.buffers, &[]);
                    pass.set_immediates(0, &dispatch.parameters);
                    pass.dispatch_workgroups(x, y, z);
                }
            }
        }
    }
}
