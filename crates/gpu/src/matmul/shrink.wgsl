// Finds for each row a power of two that brings its largest value just under 2^14, so that in f16
// it neither overflows nor fades. The result is the exponent field of that power's inverse.

struct Params {
    count: u32,
    columns: u32,
}

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(1) var<storage, read_write> exponents: array<u32>;

const THREADS = 64u;

var<workgroup> largest: atomic<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = flat_group(group);
    if row >= p.count {
        return;
    }
    if thread == 0u {
        atomicStore(&largest, 0u);
    }
    workgroupBarrier();
    var exponent = 0u;
    for (var column = thread; column < p.columns; column += THREADS) {
        exponent = max(exponent, (input[row * p.columns + column] >> 23u) & 255u);
    }
    atomicMax(&largest, exponent);
    workgroupBarrier();
    if thread == 0u {
        exponents[row] = max(atomicLoad(&largest), 14u) - 13u;
    }
}
