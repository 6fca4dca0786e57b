// Chooses a token's experts and weighs them. A workgroup takes one token.

struct Params {
    first_token: u32,
    experts: u32,
    chosen: u32,
    renormalizes: u32,
    has_scales: u32,
}

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> scores: array<u32>;
@group(0) @binding(1) var<storage, read> scales: array<f32>;
// A job of one token for each choice, best first, as product.wgsl reads them.
@group(0) @binding(2) var<storage, read_write> choices: array<u32>;
@group(0) @binding(3) var<storage, read_write> shares: array<f32>;

const THREADS = 128u;

// Orders as the scores do. NaN counts as the best, so that it reaches the output. Comparing floats
// instead could give two experts one rank and leave a choice unset.
fn order(score: u32) -> u32 {
    let magnitude = score & 0x7fffffffu;
    let is_negative = score != magnitude && magnitude <= 0x7f800000u;
    return select(0x80000000u + magnitude, 0x80000000u - magnitude, is_negative);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = (p.first_token + group.x) * p.experts;
    let first = group.x * p.chosen;
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        let own = order(scores[row + expert]);
        var rank = 0u;
        for (var other = 0u; other < p.experts && rank < p.chosen; other++) {
            let theirs = order(scores[row + other]);
            rank += u32(theirs > own || (theirs == own && other < expert));
        }
        if rank < p.chosen {
            let choice = first + rank;
            choices[3u * choice] = expert;
            choices[3u * choice + 1u] = 1u;
            choices[3u * choice + 2u] = choice;
        }
    }
    storageBarrier();
    for (var choice = first + thread; choice < first + p.chosen; choice += THREADS) {
        let best = bitcast<f32>(scores[row + choices[3u * first]]);
        var total = 0.0;
        if p.renormalizes != 0u {
            for (var other = first; other < first + p.chosen; other++) {
                total += exp(bitcast<f32>(scores[row + choices[3u * other]]) - best);
            }
        } else {
            for (var other = 0u; other < p.experts; other++) {
                total += exp(bitcast<f32>(scores[row + other]) - best);
            }
        }
        let expert = choices[3u * choice];
        var share = exp(bitcast<f32>(scores[row + expert]) - best) / total;
        if p.has_scales != 0u {
            share *= scales[expert];
        }
        shares[choice] = share;
    }
}
