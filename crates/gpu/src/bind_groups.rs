//! Each set of buffers is bound once, and then found again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::device::Device;
use crate::kernel::{Access, MAX_BINDINGS};
use crate::memory::{Claim, Memory};

type Key = (SmallVec<[u64; MAX_BINDINGS]>, Access);

#[derive(Default)]
pub(crate) struct BindGroups {
    groups: HashMap<Key, (wgpu::BindGroup, Vec<Weak<Claim>>)>,
    releases_seen: u64,
}

impl BindGroups {
    /// Layouts with equal `access` are interchangeable.
    pub fn get(
        &mut self,
        device: &Device,
        layout: &wgpu::BindGroupLayout,
        access: &Access,
        memories: &[Memory],
    ) -> wgpu::BindGroup {
        let key = (memories.iter().map(|memory| memory.claim().id).collect(), access.clone());
        let (group, _) = self.groups.entry(key).or_insert_with(|| {
            let entries: Vec<_> = ((0..).zip(memories))
                .map(|(binding, memory)| wgpu::BindGroupEntry {
                    binding,
                    resource: memory.raw().as_entire_binding(),
                })
                .collect();
            device.count(|counters| counters.bind_groups_made += 1);
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
            let claims = memories.iter().map(|memory| Arc::downgrade(memory.claim())).collect();
            (device.raw.create_bind_group(&descriptor), claims)
        });
        group.clone()
    }

    /// A bind group keeps its buffers alive, so those of memory that was given up must go.
    pub fn forget_released(&mut self, device: &Device) {
        let releases = device.ledger.releases();
        if std::mem::replace(&mut self.releases_seen, releases) != releases {
            self.groups.retain(|_, (_, claims)| claims.iter().all(|it| it.strong_count() > 0));
        }
    }
}
