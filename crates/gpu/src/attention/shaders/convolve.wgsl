// Prepares the kept and new rows of a DeltaNet: the convolved channels, then `a` and `b` unchanged.

@group(0) @binding(1) var<storage, read> channels: array<f32>;
@group(0) @binding(2) var<storage, read> fades: array<f32>;
@group(0) @binding(3) var<storage, read> strengths: array<f32>;
@group(0) @binding(4) var<storage, read> convolution: array<f32>;
@group(0) @binding(5) var<storage, read_write> prepared: array<f32>;

const CHANNELS = 0u;
const FADES = 1u;

fn input_at(input: u32, at: u32) -> f32 {
    if input == CHANNELS {
        return channels[at];
    }
    if input == FADES {
        return fades[at];
    }
    return strengths[at];
}

fn column_at(index: u32) -> Column {
    if index < p.channels {
        return Column(CHANNELS, index, p.channels, p.taps - 1u, p.history);
    }
    let gate = (index - p.channels) / p.value_heads;
    let gates = p.history + (p.taps - 1u + MAX_REVOCABLE) * p.channels;
    let start = gates + gate * MAX_REVOCABLE * p.value_heads;
    return Column(FADES + gate, (index - p.channels) % p.value_heads, p.value_heads, 0u, start);
}

fn prepare(span: Span, column: Column, row: u32) -> f32 {
    if column.input != CHANNELS {
        return history(span, column, row);
    }
    var sum = 0.0;
    for (var tap = 0u; tap < p.taps; tap++) {
        sum += history(span, column, row + tap) * convolution[tap * p.channels + column.index];
    }
    return sum * sigmoid(sum);
}

@compute @workgroup_size(COLUMNS, 1, LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let span = span_at(id.y);
    let column = column_at(id.x);
    let is_real = id.x < p.channels + 2u * p.value_heads;
    for (var row = id.z; is_real && row < span.kept + span.rows; row += LANES) {
        prepared[(span.first_prepared + row) * p.stride + id.x] = prepare(span, column, row);
    }
    storageBarrier();
    if is_real && id.z == 0u {
        advance(span, column);
    }
}
