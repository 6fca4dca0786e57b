// A thread holds one column of one head's state while all of a span's rows pass over it. Columns
// depend on no others, so the state is read once and written once, and no thread waits.

@group(0) @binding(1) var<storage, read> prepared: array<vec4f>;
@group(0) @binding(2) var<storage, read> rates: array<f32>;
@group(0) @binding(3) var<storage, read> biases: array<f32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;

const KEY_QUADS = KEY_SIZE / 4u;
const EPSILON = 1e-6;
// Below this the fade counts as complete.
const LOWEST_LOG_FADE = -60.0;

fn prepared_at(at: u32) -> f32 {
    return prepared[at / 4u][at % 4u];
}

// A GPU's `log` is too coarse near one, where slowly fading heads need it.
fn softplus(x: f32) -> f32 {
    let e = exp(min(x, 20.0));
    let series = e * (1.0 - e * (1.0 / 2.0 - e * (1.0 / 3.0 - e * (1.0 / 4.0 - e / 5.0))));
    return select(select(log(1.0 + e), series, e < 0.06), x, x > 20.0);
}

fn sum_of(four: vec4f) -> f32 {
    return (four.x + four.y) + (four.z + four.w);
}

@compute @workgroup_size(COLUMNS)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(workgroup_id) workgroup: vec3u) {
    let span = span_at(workgroup.y);
    let head = workgroup.z;
    if id.x >= p.value_size {
        return;
    }
    let shares = p.value_heads / p.key_heads;
    let key_head = select(head / shares, head % p.key_heads, p.is_tiled != 0u);
    let column = head * p.value_size + id.x;
    let home = span.state + id.x + (head * KEY_SIZE + vec4(0u, 1u, 2u, 3u)) * p.value_size;

    var held: array<vec4f, KEY_QUADS>;
    if !span.is_new {
        for (var quad = 0u; quad < KEY_QUADS; quad++) {
            let at = home + 4u * quad * p.value_size;
            held[quad] = vec4(states[at.x], states[at.y], states[at.z], states[at.w]);
        }
    }
    let rows = span.kept + span.rows;
    for (var row = 0u; ; row++) {
        if row == rows - span.revocable {
            for (var quad = 0u; quad < KEY_QUADS; quad++) {
                let at = home + 4u * quad * p.value_size;
                states[at.x] = held[quad].x;
                states[at.y] = held[quad].y;
                states[at.z] = held[quad].z;
                states[at.w] = held[quad].w;
            }
        }
        if row == rows {
            break;
        }
        let start = (span.first_prepared + row) * p.stride;
        let queries = start / 4u + key_head * KEY_QUADS;
        let keys = queries + p.key_heads * KEY_QUADS;
        let gates = start + p.channels + head;
        let log_fade = rates[head] * softplus(prepared_at(gates) + biases[head]);
        let fade = select(exp(log_fade), 0.0, log_fade < LOWEST_LOG_FADE);
        let strength = sigmoid(prepared_at(gates + p.value_heads));
        let value = prepared_at(start + 2u * p.key_heads * KEY_SIZE + column);

        var recalled = vec4f();
        var key_squares = vec4f();
        for (var quad = 0u; quad < KEY_QUADS; quad++) {
            let key = prepared[keys + quad];
            recalled += held[quad] * key;
            key_squares += key * key;
        }
        let to_unit = inverseSqrt(sum_of(key_squares) + EPSILON);
        let change = (value - sum_of(recalled) * to_unit * fade) * strength * to_unit;

        var answer = vec4f();
        var query_squares = vec4f();
        for (var quad = 0u; quad < KEY_QUADS; quad++) {
            let query = prepared[queries + quad];
            held[quad] = held[quad] * fade + prepared[keys + quad] * change;
            answer += held[quad] * query;
            query_squares += query * query;
        }
        if row >= span.kept {
            let scale = inverseSqrt((sum_of(query_squares) + EPSILON) * f32(KEY_SIZE));
            let at = (span.first_row + row - span.kept) * p.value_heads * p.value_size + column;
            out[at] = sum_of(answer) * scale;
        }
    }
}
