// Q8_0 and Q4_0 to Q5_1: the integers, any fifth bits, then the scale and any offset.

fn q8_0(at: Place, run: u32) -> mat4x4f {
    let scale = unpack2x16float(narrow(at, 32u, 2u)).x;
    return centred(wide(at, run) ^ vec4(0x80808080u), scale, 128.0);
}

fn four_bits(at: Place, run: u32) -> vec4u {
    return bits(wide(at, 0u), 4u * run, 15u);
}

fn q4_0(at: Place, run: u32) -> mat4x4f {
    return centred(four_bits(at, run), unpack2x16float(narrow(at, 16u, 2u)).x, 8.0);
}

fn q4_1(at: Place, run: u32) -> mat4x4f {
    let factors = unpack2x16float(narrow(at, 16u, 4u));
    return scaled(four_bits(at, run), factors.x, factors.y);
}

fn five_bits(at: Place, run: u32) -> vec4u {
    let fifths = (vec4(narrow(at, 16u, 4u) >> (16u * run)) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u);
    // The product copies bit `i` to bit 4 of byte `i`.
    return four_bits(at, run) | ((fifths * 0x02040810u) & vec4(0x10101010u));
}

fn q5_0(at: Place, run: u32) -> mat4x4f {
    return centred(five_bits(at, run), unpack2x16float(narrow(at, 20u, 2u)).x, 16.0);
}

fn q5_1(at: Place, run: u32) -> mat4x4f {
    let factors = unpack2x16float(narrow(at, 20u, 4u));
    return scaled(five_bits(at, run), factors.x, factors.y);
}
