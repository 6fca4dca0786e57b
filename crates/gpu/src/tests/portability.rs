//! Each shader that a test compiles is also translated for Metal and DirectX 12, which CI lacks.

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, Module};

use crate::kernel::MAX_WORKGROUP_BYTES;

/// Text that does not parse is left for wgpu to refuse.
pub fn check_if_wgsl(name: &str, source: &str) {
    if let Ok(module) = naga::front::wgsl::parse_str(source) {
        check_module(name, source, &module);
    }
}

pub fn check(name: &str, source: &str) {
    check_module(name, source, &naga::front::wgsl::parse_str(source).expect(name));
}

fn check_module(name: &str, source: &str, module: &Module) {
    // DirectX 12 offers no cooperative matrices, and Metal only those of 8 by 8.
    let (is_for_hlsl, is_for_msl) = (!source.contains("coop_mat"), !source.contains("coop_mat16"));
    let mut capabilities = Capabilities::all();
    if is_for_hlsl {
        capabilities &= hlsl::supported_capabilities();
    }
    if is_for_msl {
        capabilities &= msl::supported_capabilities();
    }
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(module).expect(name);

    let shared =
        module.global_variables.iter().filter(|(_, it)| it.space == AddressSpace::WorkGroup);
    let sizes = shared.map(|(_, it)| module.types[it.ty].inner.size(module.to_ctx()));
    let bytes: u32 = sizes.map(|size| size.next_multiple_of(16)).sum();
    assert!(bytes <= MAX_WORKGROUP_BYTES, "{name} has {bytes} bytes of workgroup memory");

    if is_for_msl {
        let options = msl::Options { lang_version: (2, 4), ..Default::default() };
        let (_, written) =
            msl::write_string(module, &info, &options, &Default::default()).expect(name);
        assert!(matches!(written.entry_point_names[..], [Ok(_)]), "{name} in MSL");
    }
    if is_for_hlsl {
        // The oldest model that has each feature.
        let shader_model = match source.contains("enable f16") || source.contains("(subgroup_") {
            true => hlsl::ShaderModel::V6_2,
            false => hlsl::ShaderModel::V5_1,
        };
        let immediates_target = Some(Default::default());
        let options = hlsl::Options { shader_model, immediates_target, ..Default::default() };
        let written = hlsl::Writer::new(String::new(), &options, &Default::default())
            .write(module, &info, None)
            .expect(name);
        assert!(matches!(written.entry_point_names[..], [Ok(_)]), "{name} in HLSL");
    }
}

#[test]
#[should_panic(expected = "greedy has 36000 bytes of workgroup memory")]
fn a_shader_beyond_the_limits_is_noticed() {
    let source = "var<workgroup> sums: array<f32, 9000>;
        @compute @workgroup_size(1) fn main() { sums[0] = 1.0; }";
    check("greedy", source);
}
