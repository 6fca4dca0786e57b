// Shows that a pass ran to its end.

struct Params {
    mark: u32,
}
var<immediate> p: Params;

@group(0) @binding(0) var<storage, read_write> receipt: array<u32>;

@compute @workgroup_size(1)
fn main() {
    receipt[0] += p.mark;
}
