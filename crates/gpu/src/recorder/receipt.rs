//! Proof that a submission ran.
//!
//! Metal abandons a command buffer that takes too long or finds no memory, and wgpu reports it as
//! done: the host would read the step before. Each pass is a command buffer of its own. So a
//! submission starts by writing a number, each pass ends by raising it, and it is read back too.

use tokenmill_backend::BackendError;

use super::{Command, Recorder};
use crate::kernel::Kernel;
use crate::memory::{Memory, Scratch};
use crate::transfer::Download;

static MARK: Kernel =
    Kernel { name: "receipt", parts: &[include_str!("receipt.wgsl")], constants: &[] };

#[derive(Default)]
pub(super) struct Receipt {
    scratch: Scratch,
    /// Higher for each submission, so that an old receipt does not pass.
    expected: u32,
}

impl Recorder {
    pub(super) fn submit_with_receipt(
        &mut self,
        downloads: &mut [Download],
    ) -> Result<(), BackendError> {
        let Some(receipt) = self.reserved(|rec| &mut rec.receipt.scratch, 4) else {
            return self.health();
        };
        self.mark_passes(&receipt);
        self.submit_marked(&receipt, downloads)
    }

    fn mark_passes(&mut self, receipt: &Memory) {
        let mut commands = std::mem::take(&mut self.commands).into_iter().peekable();
        let mut expected = self.receipt.expected.wrapping_add(1);
        self.push_copy(None, self.uploads.len(), receipt, 0, 4);
        self.uploads.extend(expected.to_ne_bytes());
        while let Some(command) = commands.next() {
            let ends_pass = matches!(command, Command::Dispatch(_))
                && !matches!(commands.peek(), Some(Command::Dispatch(_)));
            self.commands.push(command);
            if ends_pass {
                self.dispatch(&MARK, &1u32, &[receipt.write()], [1; 3], 8);
                expected = expected.wrapping_add(1);
            }
        }
        self.receipt.expected = expected;
    }

    fn submit_marked(
        &mut self,
        receipt: &Memory,
        downloads: &mut [Download],
    ) -> Result<(), BackendError> {
        let mut got = [0; 4];
        let mut all = vec![Download { from: receipt, offset: 0, out: &mut got }];
        for Download { from, offset, out } in downloads {
            all.push(Download { from, offset: *offset, out });
        }
        self.try_submit(&mut all)?;
        if u32::from_ne_bytes(got) != self.receipt.expected {
            let cause = "was lost: it abandoned some work, for lack of time or memory";
            return Err(self.device.fail(cause.into()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{device, skipped};
    use crate::{Features, Gpu};

    #[test]
    fn a_pass_that_never_ran_fails_the_device() {
        if skipped() {
            return;
        }
        let mut device = device(Features::NONE);
        device.hides_failures = true;
        let gpu = Gpu::on(device);
        let (mut rec, sum) = (gpu.recorder(), gpu.device.allocate(8, "a test").unwrap());
        let two_passes = |rec: &mut Recorder| {
            rec.dispatch(&MARK, &10u32, &[sum.write()], [1; 3], 8);
            rec.write(&sum, 4, &7u32.to_ne_bytes());
            rec.dispatch(&MARK, &5u32, &[sum.write()], [1; 3], 8);
        };
        let mut got = [0u32; 2];
        for expected in [[15, 7], [30, 7]] {
            two_passes(&mut rec);
            rec.download(&sum, 0, bytemuck::cast_slice_mut(&mut got)).unwrap();
            assert_eq!(got, expected);
        }
        assert_eq!((gpu.counters().submissions, gpu.counters().read_backs), (2, 2));

        two_passes(&mut rec);
        let receipt = rec.receipt.scratch.memory().unwrap().clone();
        rec.mark_passes(&receipt);
        // The first pass, with its mark.
        rec.commands.drain(1..3);
        assert!(rec.submit_marked(&receipt, &mut []).is_err());
        assert!(gpu.health().unwrap_err().to_string().contains("abandoned some work"));
    }
}
