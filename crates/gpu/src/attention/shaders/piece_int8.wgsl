alias Piece = vec2u;
const IS_TURNED = true;

fn widen(piece: Piece) -> Eight {
    return Eight(vec4f(unpack4xI8(piece.x)), vec4f(unpack4xI8(piece.y)));
}

// A slot's key scale and value scale.
fn scales(at: u32) -> vec2f {
    return bitcast<vec2f>(pages[at]);
}
