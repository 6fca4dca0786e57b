//! Shaders, each compiled when it is first used.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;

use crate::device::{Device, locked};

/// With the tables, the eight storage buffers that every adapter allows.
pub(crate) const MAX_BINDINGS: usize = 7;

/// The 128 bytes that every Vulkan driver allows.
pub(crate) const MAX_PARAMETER_WORDS: usize = 32;

/// What Metal and DirectX 12 allow, and all but the smallest GPUs on Vulkan.
pub(crate) const MAX_WORKGROUP_BYTES: u32 = 32 << 10;

/// A shader with the entry point `main`. `prelude.wgsl` is added to it.
pub(crate) struct Kernel<'a> {
    pub name: &'static str,
    /// WGSL, joined in this order.
    pub parts: &'a [&'static str],
    /// Each becomes a `const` of type `u32`.
    pub constants: &'a [(&'static str, u32)],
}

impl Kernel<'_> {
    pub fn source(&self) -> String {
        let mut source = self.parts.join("\n");
        for (name, value) in self.constants {
            _ = write!(source, "\nconst {name}: u32 = {value}u;");
        }
        source + "\n" + include_str!("prelude.wgsl")
    }
}

/// For each of a kernel's buffers, whether it is written.
pub(crate) type Access = SmallVec<[bool; MAX_BINDINGS]>;

pub(crate) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

/// Texts are told apart by address and length, which is far quicker than by their letters.
type Key = (SmallVec<[usize; 48]>, Access);

pub(crate) struct Pipelines {
    /// Group 1 of every kernel.
    pub tables_layout: wgpu::BindGroupLayout,
    compiled: Mutex<HashMap<Key, Arc<OnceLock<Pipeline>>>>,
}

impl Pipelines {
    pub fn new(device: &wgpu::Device) -> Self {
        Self { tables_layout: layout(device, &[false]), compiled: Mutex::default() }
    }
}

impl Device {
    /// A shader that does not compile fails the device.
    pub fn with_pipeline<T>(
        &self,
        kernel: &Kernel,
        access: &Access,
        parameter_bytes: usize,
        task: impl FnOnce(&Pipeline) -> T,
    ) -> T {
        let parts = kernel.parts.iter().flat_map(|part| [part.as_ptr().addr(), part.len()]);
        let constants = (kernel.constants.iter())
            .flat_map(|&(name, value)| [name.as_ptr().addr(), value as usize]);
        let key = (parts.chain(constants).collect(), access.clone());
        // The map is not held meanwhile, so compiling stalls only those who need this kernel.
        let slot = locked(&self.pipelines.compiled).entry(key).or_default().clone();
        task(slot.get_or_init(|| self.compile(kernel, access, parameter_bytes)))
    }

    fn compile(&self, kernel: &Kernel, access: &[bool], parameter_bytes: usize) -> Pipeline {
        let label = Some(kernel.name);
        #[cfg(test)]
        crate::tests::portability::check_if_wgsl(kernel.name, &kernel.source());
        let source = wgpu::ShaderSource::Wgsl(kernel.source().into());
        // A counter in every loop would keep compilers from unrolling it.
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..Default::default() };
        // SAFETY: Every loop in our shaders counts to a finite bound. Bounds checks stay on.
        let module = unsafe {
            self.raw.create_shader_module_trusted(
                wgpu::ShaderModuleDescriptor { label, source },
                checks,
            )
        };
        let layout = layout(&self.raw, access);
        let groups = self.raw.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout), Some(&self.pipelines.tables_layout)],
            immediate_size: parameter_bytes as u32,
        });
        let raw = self.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&groups),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        self.count(|counters| counters.pipelines_made += 1);
        Pipeline { raw, layout }
    }
}

fn layout(device: &wgpu::Device, access: &[bool]) -> wgpu::BindGroupLayout {
    let entry = |(binding, &is_written): (u32, &bool)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: !is_written },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(access).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}
