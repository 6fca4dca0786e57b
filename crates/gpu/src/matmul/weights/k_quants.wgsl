// Q2_K to Q6_K, with their fields in the file's order.

// Which of the block's sixteen runs this is.
fn run_index(at: Place, run: u32) -> u32 {
    return run_column(at.unit, run) / 16u;
}

fn byte_in(word: u32, index: u32) -> u32 {
    return (word >> (index % 4u * 8u)) & 255u;
}

// One of the bytes of `wide(at, load)`.
fn byte_at(at: Place, load: u32, index: u32) -> u32 {
    return byte_in(weights[at.slab + load * GROUP + at.row][index / 4u], index);
}

fn bit_pairs(at: Place, first_load: u32, index: u32) -> vec4u {
    return bits(wide(at, first_load + at.unit / 4u * 2u + at.unit % 2u), index / 2u % 4u * 2u, 3u);
}

fn high_bits(at: Place, first_load: u32, index: u32) -> vec4u {
    return bits(wide(at, first_load + at.unit % 2u), index / 2u, 1u);
}

fn q2_k(at: Place, run: u32) -> mat4x4f {
    let index = run_index(at, run);
    let factors = unpack2x16float(narrow(at, 80u, 4u));
    let both = byte_at(at, 0u, index);
    let codes = bit_pairs(at, 1u, index);
    return scaled(codes, factors.x * f32(both & 15u), -factors.y * f32(both >> 4u));
}

fn q3_k(at: Place, run: u32) -> mat4x4f {
    let index = run_index(at, run);
    let low = byte_in(narrow(at, 96u + (index & 4u), 4u), index) >> (index / 8u * 4u);
    let high = byte_in(narrow(at, 104u, 4u), index) >> (index / 4u * 2u);
    let scale = f32((low & 15u) | ((high & 3u) << 4u)) - 32.0;
    let codes = bit_pairs(at, 2u, index) | (high_bits(at, 0u, index) << vec4(2u));
    return centred(codes, unpack2x16float(narrow(at, 108u, 2u)).x * scale, 4.0);
}

// Q4_K and Q5_K start with two factors and a 6-bit scale and minimum for each 32 values.
fn with_minimums(at: Place, run: u32, codes: vec4u) -> mat4x4f {
    let head = wide(at, 0u);
    let group = run_index(at, run) / 2u;
    let own = vec2(byte_in(head.y, group), byte_in(head.z, group));
    let low = (vec2(byte_in(head.w, group)) >> vec2(0u, 4u)) & vec2(15u);
    let both = select(low | ((own >> vec2(6u)) << vec2(4u)), own & vec2(63u), group < 4u);
    let factors = unpack2x16float(head.x) * vec2f(both);
    return scaled(codes, factors.x, -factors.y);
}

fn q4_k(at: Place, run: u32) -> mat4x4f {
    return with_minimums(at, run, bits(wide(at, 1u + at.unit), 4u * run, 15u));
}

fn q5_k(at: Place, run: u32) -> mat4x4f {
    let low = bits(wide(at, 3u + at.unit), 4u * run, 15u);
    return with_minimums(at, run, low | (high_bits(at, 1u, run_index(at, run)) << vec4(4u)));
}

fn q6_k(at: Place, run: u32) -> mat4x4f {
    let index = run_index(at, run);
    let codes = bits(wide(at, at.unit), 4u * run, 15u) | (bit_pairs(at, 8u, index) << vec4(4u));
    let scale = f32(byte_at(at, 12u, index) ^ 128u) - 128.0;
    return centred(codes, unpack2x16float(narrow(at, 208u, 2u)).x * scale, 32.0);
}
