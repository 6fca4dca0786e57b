// A thread turns one pair of one head.

struct Params {
    // In all rows.
    heads: u32,
    row_heads: u32,
    head_size: u32,
    pairs: u32,
    is_adjacent: u32,
}
var<immediate> p: Params;

@group(0) @binding(0) var<storage, read> angles: array<f32>;
@group(0) @binding(1) var<storage, read_write> heads: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = flat_group(workgroup) * THREADS + thread;
    let head = index / p.pairs;
    let pair = index % p.pairs;
    if head >= p.heads {
        return;
    }
    let angle = head / p.row_heads * 2u * p.pairs + pair;
    let cosine = angles[angle];
    let sine = angles[angle + p.pairs];
    let within = select(vec2(pair, pair + p.pairs), 2u * pair + vec2(0u, 1u), p.is_adjacent != 0u);
    let at = head * p.head_size + within;
    let a = heads[at.x];
    let b = heads[at.y];
    heads[at.x] = a * cosine - b * sine;
    heads[at.y] = b * cosine + a * sine;
}
