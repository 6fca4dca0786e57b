// `values = activation(values) * times`, one for each invocation.

struct Params {
    len: u32,
    kind: u32,
    slope: f32,
    limit: f32,
    has_times: u32,
}
var<immediate> p: Params;

@group(0) @binding(0) var<storage, read_write> values: array<f32>;
@group(0) @binding(1) var<storage, read> times: array<f32>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let index = flat_group(group) * LANES + lane;
    if index >= p.len {
        return;
    }
    var value = activate(p.kind, values[index], p.slope, p.limit);
    if p.has_times != 0u {
        value *= activation_factor(p.kind, times[index], p.limit);
    }
    values[index] = value;
}
