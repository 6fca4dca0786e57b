@group(0) @binding(1) var<storage, read> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

fn input_at(_input: u32, at: u32) -> f32 {
    return input[at];
}

@compute @workgroup_size(COLUMNS, 1, LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let span = span_at(id.y);
    let column = Column(0u, id.x, p.channels, 1u, 0u);
    let is_real = id.x < p.channels;
    for (var row = id.z; is_real && row < span.rows; row += LANES) {
        out[(span.first_row + row) * p.channels + id.x] = history(span, column, span.kept + row);
    }
    storageBarrier();
    if is_real && id.z == 0u {
        advance(span, column);
    }
}
