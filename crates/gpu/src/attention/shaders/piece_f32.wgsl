alias Piece = Eight;
const IS_TURNED = false;

fn widen(piece: Piece) -> Eight {
    return piece;
}

fn narrow(values: Eight) -> Piece {
    return values;
}

fn scales(at: u32) -> vec2f {
    return vec2(1.0);
}
