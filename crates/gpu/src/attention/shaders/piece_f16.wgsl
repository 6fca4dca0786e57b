alias Piece = vec4u;
const IS_TURNED = false;

fn widen(piece: Piece) -> Eight {
    return Eight(
        vec4(unpack2x16float(piece.x), unpack2x16float(piece.y)),
        vec4(unpack2x16float(piece.z), unpack2x16float(piece.w)),
    );
}

fn narrow(values: Eight) -> Piece {
    let low = to_f16(values[0]);
    let high = to_f16(values[1]);
    return vec4(low.xz, high.xz) | (vec4(low.yw, high.yw) << vec4(16u));
}

// Rounds to the nearest and saturates, neither of which `pack2x16float` promises.
fn to_f16(values: vec4f) -> vec4u {
    let bits = bitcast<vec4u>(values);
    let size = bits & vec4(0x7fffffffu);
    let is_odd = (size >> vec4(13u)) & vec4(1u);
    let normal = min((size - 0x38000000u + 0xfffu + is_odd) >> vec4(13u), vec4(0x7bffu));
    let subnormal = vec4u(round(min(abs(values), vec4(1.0)) * 16777216.0));
    let number = select(normal, subnormal, size < vec4(0x38800000u));
    let sign_bit = (bits >> vec4(16u)) & vec4(0x8000u);
    return sign_bit | select(number, vec4(0x7e00u), size > vec4(0x7f800000u));
}

fn scales(at: u32) -> vec2f {
    return vec2(1.0);
}
