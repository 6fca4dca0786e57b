// Reads a buffer once, as a decoding kernel would, or fills it with noise.

struct Params {
    groups: u32,
    fills: u32,
}
var<immediate> p: Params;

@group(0) @binding(0) var<storage, read_write> data: array<vec4<u32>>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    if flat_group(group) >= p.groups {
        return;
    }
    let start = flat_group(group) * LANES * LOADS + lane;
    if p.fills != 0u {
        for (var load = 0u; load < LOADS; load++) {
            let index = start + load * LANES;
            data[index] = (index * vec4(2654435761u, 2246822519u, 3266489917u, 668265263u)) | vec4(1u);
        }
        return;
    }
    var seen = vec4(0u);
    for (var load = 0u; load < LOADS; load++) {
        seen |= data[start + load * LANES];
    }
    // Never true, but the compiler must make the loads to know it.
    if all(seen == vec4(0u)) {
        data[start] = vec4(1u);
    }
}
