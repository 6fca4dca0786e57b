//! What a device has been asked to do.

use std::ops::Sub;

/// Counts, not timings, so they are the same on any adapter with the same features and limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub dispatches: u64,
    pub submissions: u64,
    pub read_backs: u64,
    /// Read and written in the device's memory, as worked out from each operation's shapes.
    pub device_bytes: u64,
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
    pub buffers_made: u64,
    /// Those that there was no room for.
    pub buffers_refused: u64,
    pub bind_groups_made: u64,
    pub pipelines_made: u64,
}

impl Sub for Counters {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            dispatches: self.dispatches - earlier.dispatches,
            submissions: self.submissions - earlier.submissions,
            read_backs: self.read_backs - earlier.read_backs,
            device_bytes: self.device_bytes - earlier.device_bytes,
            uploaded_bytes: self.uploaded_bytes - earlier.uploaded_bytes,
            downloaded_bytes: self.downloaded_bytes - earlier.downloaded_bytes,
            buffers_made: self.buffers_made - earlier.buffers_made,
            buffers_refused: self.buffers_refused - earlier.buffers_refused,
            bind_groups_made: self.bind_groups_made - earlier.bind_groups_made,
            pipelines_made: self.pipelines_made - earlier.pipelines_made,
        }
    }
}
