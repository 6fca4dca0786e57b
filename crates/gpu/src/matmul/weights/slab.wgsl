// Reading packed weights (layout.rs). Each type's `unpack(at, run)` gives the exact values of one
// of a unit's two runs. The blocks themselves are described in the codecs of `tokenmill-formats`.

@group(0) @binding(0) var<storage, read> weights: array<vec4u>;

// One unit of one row.
struct Place {
    slab: u32,
    // Within the group.
    row: u32,
    // Within the slab.
    unit: u32,
}

// `row` counts from the start of the binding, and `units` make a row.
fn place(row: u32, unit: u32, units: u32) -> Place {
    let slabs = (units + SLAB_UNITS - 1u) / SLAB_UNITS;
    let slab = row / GROUP * slabs + unit / SLAB_UNITS;
    return Place(slab * SLAB_LOADS, row % GROUP, unit % SLAB_UNITS);
}

// The first of a run's 16 columns.
fn run_column(unit: u32, run: u32) -> u32 {
    let start = 16u * unit;
    return (start / RUN_DISTANCE * 2u + run) * RUN_DISTANCE + start % RUN_DISTANCE;
}

// The row's bytes from `16 * index` on, in the order of the layout's fields.
fn wide(at: Place, index: u32) -> vec4u {
    return weights[at.slab + index * GROUP + at.row];
}

// A field of up to 4 bytes, in the low bits. The bits above it are not cleared.
fn narrow(at: Place, offset: u32, len: u32) -> u32 {
    let byte = offset * GROUP + at.row * len;
    return weights[at.slab + byte / 16u][byte / 4u % 4u] >> (byte % 4u * 8u);
}

// A field of each of 16 bytes.
fn bits(bytes: vec4u, shift: u32, mask: u32) -> vec4u {
    return (bytes >> vec4(shift)) & vec4(mask * 0x01010101u);
}

fn bytes_of(word: u32) -> vec4u {
    return (vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
}

// `scale * byte + offset` for each of 16 bytes.
fn scaled(bytes: vec4u, scale: f32, offset: f32) -> mat4x4f {
    return mat4x4f(
        scale * vec4f(bytes_of(bytes.x)) + offset,
        scale * vec4f(bytes_of(bytes.y)) + offset,
        scale * vec4f(bytes_of(bytes.z)) + offset,
        scale * vec4f(bytes_of(bytes.w)) + offset,
    );
}

// `scale * (byte - zero)`
fn centred(bytes: vec4u, scale: f32, zero: f32) -> mat4x4f {
    return scaled(bytes, scale, -zero * scale);
}

// What each nibble stands for, in the types that have a table.
var<workgroup> levels: array<f32, 16>;

// The whole workgroup calls this before it unpacks.
fn prepare_levels(thread: u32) {
    if (LEVELS_0 | LEVELS_1 | LEVELS_2 | LEVELS_3) != 0u {
        if thread < 16u {
            let word = vec4(LEVELS_0, LEVELS_1, LEVELS_2, LEVELS_3)[thread / 4u];
            levels[thread] = f32(bitcast<i32>(word << (24u - thread % 4u * 8u)) >> 24u);
        }
        workgroupBarrier();
    }
}
