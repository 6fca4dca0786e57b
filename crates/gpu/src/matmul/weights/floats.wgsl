// F32, F16 and BF16.

fn unpack_f32(at: Place, run: u32) -> mat4x4f {
    return mat4x4f(
        bitcast<vec4f>(wide(at, 4u * run)),
        bitcast<vec4f>(wide(at, 4u * run + 1u)),
        bitcast<vec4f>(wide(at, 4u * run + 2u)),
        bitcast<vec4f>(wide(at, 4u * run + 3u)),
    );
}

fn four_f16(words: vec2u) -> vec4f {
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn unpack_f16(at: Place, run: u32) -> mat4x4f {
    let a = wide(at, 2u * run);
    let b = wide(at, 2u * run + 1u);
    return mat4x4f(four_f16(a.xy), four_f16(a.zw), four_f16(b.xy), four_f16(b.zw));
}

fn four_bf16(words: vec2u) -> vec4f {
    return bitcast<vec4f>((words.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
}

fn unpack_bf16(at: Place, run: u32) -> mat4x4f {
    let a = wide(at, 2u * run);
    let b = wide(at, 2u * run + 1u);
    return mat4x4f(four_bf16(a.xy), four_bf16(a.zw), four_bf16(b.xy), four_bf16(b.zw));
}
