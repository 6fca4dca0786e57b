// IQ4_NL, IQ4_XS and MXFP4: sixteen bytes of nibbles for each unit, then the scales.

fn four_levels(word: u32) -> vec4f {
    let nibbles = bytes_of(word);
    return vec4(levels[nibbles.x], levels[nibbles.y], levels[nibbles.z], levels[nibbles.w]);
}

fn look_up(at: Place, run: u32, scale: f32) -> mat4x4f {
    let codes = bits(wide(at, at.unit), 4u * run, 15u);
    return scale * mat4x4f(
        four_levels(codes.x),
        four_levels(codes.y),
        four_levels(codes.z),
        four_levels(codes.w),
    );
}

fn iq4_nl(at: Place, run: u32) -> mat4x4f {
    return look_up(at, run, unpack2x16float(narrow(at, 16u, 2u)).x);
}

fn iq4_xs(at: Place, run: u32) -> mat4x4f {
    let head = narrow(at, 128u, 4u);
    let high = (head >> (16u + 2u * at.unit)) & 3u;
    let low = (narrow(at, 132u, 4u) >> (4u * at.unit)) & 15u;
    return look_up(at, run, unpack2x16float(head).x * (f32(low | (high << 4u)) - 32.0));
}

fn mxfp4(at: Place, run: u32) -> mat4x4f {
    let exponent = narrow(at, 32u + at.unit, 1u) & 255u;
    let scale = select((exponent - 1u) << 23u, 0x200000u << (exponent & 1u), exponent < 2u);
    return look_up(at, run, bitcast<f32>(scale));
}
