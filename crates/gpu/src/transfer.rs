//! One submission, with what goes to the device before it and what comes back after it.

use std::sync::mpsc;

use tokenmill_backend::BackendError;
use wgpu::{BufferUsages, MapMode};

use crate::device::Device;
use crate::memory::{Memory, with_headroom};

/// Bytes to bring back from a place in some memory.
pub(crate) struct Download<'a> {
    pub from: &'a Memory,
    pub offset: usize,
    pub out: &'a mut [u8],
}

/// Two buffers that the host can map. They only grow.
#[derive(Default)]
pub(crate) struct Transfer {
    /// Mapped except during a submission.
    outbound: Option<wgpu::Buffer>,
    inbound: Option<wgpu::Buffer>,
}

impl Transfer {
    /// `encode` gets a buffer that holds the `uploads`, one after another.
    pub fn submit(
        &mut self,
        device: &Device,
        uploads: [&[u8]; 2],
        encode: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer),
        downloads: &mut [Download],
        still_waiting: impl Fn(),
    ) -> Result<(), BackendError> {
        let lost = |cause: &dyn std::error::Error| device.fail(format!("was lost: {cause}"));
        let sent = uploads.iter().map(|bytes| bytes.len()).sum();
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let outbound = reserve(&mut self.outbound, device, sent, usage)?;
        let mut view = outbound.get_mapped_range_mut(..).map_err(|error| lost(&error))?;
        view.slice(..uploads[0].len()).copy_from_slice(uploads[0]);
        view.slice(uploads[0].len()..sent).copy_from_slice(uploads[1]);
        drop(view);
        outbound.unmap();

        let mut encoder = device.raw.create_command_encoder(&Default::default());
        encode(&mut encoder, outbound);
        let received = downloads.iter().map(|download| download.out.len() as u64).sum::<u64>();
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let inbound = reserve(&mut self.inbound, device, received as usize, usage)?;
        let mut place = 0;
        for Download { from, offset, out } in &*downloads {
            let bytes = out.len() as u64;
            encoder.copy_buffer_to_buffer(from.raw(), *offset as u64, inbound, place, bytes);
            place += bytes;
        }
        let commands = encoder.finish();
        device.health()?;
        let submission = device.queue.submit([commands]);
        device.count(|counters| {
            counters.submissions += 1;
            counters.read_backs += u64::from(received > 0);
            counters.uploaded_bytes += sent as u64;
            counters.downloaded_bytes += received;
        });

        let map = |buffer: &wgpu::Buffer, mode, bytes| {
            let (sender, mapped) = mpsc::channel();
            buffer.map_async(mode, ..bytes, move |result| _ = sender.send(result));
            mapped
        };
        let wait = |mapped| {
            let result: Result<(), wgpu::BufferAsyncError> =
                device.wait(submission.clone(), &mapped, &still_waiting)?;
            result.map_err(|error| lost(&error))
        };
        let writable = map(outbound, MapMode::Write, outbound.size());
        if received > 0 {
            wait(map(inbound, MapMode::Read, received))?;
            let view = inbound.get_mapped_range(..received).map_err(|error| lost(&error))?;
            let mut rest = &view[..];
            for Download { out, .. } in downloads {
                out.copy_from_slice(&rest[..out.len()]);
                rest = &rest[out.len()..];
            }
            drop(view);
            inbound.unmap();
        }
        wait(writable)
    }
}

fn reserve<'a>(
    slot: &'a mut Option<wgpu::Buffer>,
    device: &Device,
    bytes: usize,
    usage: BufferUsages,
) -> Result<&'a wgpu::Buffer, BackendError> {
    let buffer = match slot.take().filter(|buffer| buffer.size() >= bytes as u64) {
        Some(buffer) => buffer,
        None => {
            let size = with_headroom(bytes.max(1)).min(device.max_binding).max(bytes);
            device.buffer(size, usage, "a transfer")?
        }
    };
    Ok(slot.insert(buffer))
}
