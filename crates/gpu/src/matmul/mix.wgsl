// Adds the outputs of each token's experts to it, each times its share.

struct Params {
    first_token: u32,
    chosen: u32,
    width: u32,
}

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> outputs: array<f32>;
@group(0) @binding(1) var<storage, read> shares: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    let at = (p.first_token + id.y) * p.width + id.x;
    var sum = out[at];
    for (var choice = id.y * p.chosen; choice < (id.y + 1u) * p.chosen; choice++) {
        sum += outputs[choice * p.width + id.x] * shares[choice];
    }
    out[at] = sum;
}
