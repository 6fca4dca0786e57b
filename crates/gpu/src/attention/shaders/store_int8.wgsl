// Turns each key by a Hadamard rotation, and gives each key and each value a scale of its own.

var<workgroup> turning: array<Eight, THREADS>;
var<workgroup> peaks: array<vec2u, THREADS>;

fn turned(key: Eight, thread: u32) -> Eight {
    let low = spread(key[0]);
    let high = spread(key[1]);
    var own = Eight(low + high, low - high);
    for (var stride = 1u; 8u * stride < p.turn_block; stride *= 2u) {
        turning[thread] = own;
        workgroupBarrier();
        own = turning[thread ^ stride] + own * select(1.0, -1.0, (thread & stride) != 0u);
        workgroupBarrier();
    }
    return own * p.turn_scale;
}

// Compared as integers, NaN is the largest magnitude, so it reaches the scale.
fn peak_of(eight: Eight) -> u32 {
    let magnitude = vec4(0x7fffffffu);
    let four = max(bitcast<vec4u>(eight[0]) & magnitude, bitcast<vec4u>(eight[1]) & magnitude);
    return max(max(four.x, four.y), max(four.z, four.w));
}

fn to_bytes(four: vec4f, scale: f32) -> u32 {
    return pack4xI8Clamp(vec4i(four / max(scale, 1e-37) + 0.5 * sign(four)));
}

fn quantize(eight: Eight, scale: f32) -> Piece {
    return Piece(to_bytes(eight[0], scale), to_bytes(eight[1], scale));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    let entry = entry_of(workgroup, thread);
    let key = turned(entry.key, thread);
    peaks[thread] = vec2(peak_of(key), peak_of(entry.value));
    workgroupBarrier();
    if entry.start == NOWHERE {
        return;
    }
    var peak = vec2u();
    for (var piece = 0u; piece < p.pieces; piece++) {
        peak = max(peak, peaks[thread - entry.piece + piece]);
    }
    let scale = bitcast<vec2f>(peak) / 127.0;
    put(entry, quantize(key, scale.x), quantize(entry.value, scale.y));
    if entry.piece == 0u {
        pages[entry.start + scales_offset(entry.slot)] = bitcast<vec2u>(scale);
    }
}
