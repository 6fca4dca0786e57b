// Counts the rounds of a loop that no compiler can work out beforehand.

struct Params {
    rounds: u32,
}
var<immediate> p: Params;

@group(0) @binding(0) var<storage, read_write> out: array<u32>;

@compute @workgroup_size(1)
fn main() {
    var state = 1u;
    var round = 0u;
    // The state of a xorshift is never zero.
    for (; round < p.rounds && state != 0u; round++) {
        state ^= state << 13u;
        state ^= state >> 17u;
        state ^= state << 5u;
    }
    out[0] = round;
}
