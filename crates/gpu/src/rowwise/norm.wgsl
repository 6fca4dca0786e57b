// RMS and layer norm. A workgroup takes one run: a row, or a head.

struct Params {
    runs: u32,
    len: u32,
    is_centred: u32,
    has_bias: u32,
    epsilon: f32,
}
var<immediate> p: Params;

@group(0) @binding(0) var<storage, read> input: array<f32>;
@group(0) @binding(1) var<storage, read> weight: array<f32>;
@group(0) @binding(2) var<storage, read> bias: array<f32>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;

const TEAMS = 8u;
var<workgroup> lane_sums: array<f32, LANES>;
var<workgroup> team_sums: array<f32, TEAMS>;

// Two rounds, since a barrier costs more than a few additions.
fn mean(lane: u32, lane_sum: f32) -> f32 {
    lane_sums[lane] = lane_sum;
    workgroupBarrier();
    if lane < TEAMS {
        var sum = 0.0;
        for (var member = 0u; member < LANES; member += TEAMS) {
            sum += lane_sums[member + lane];
        }
        team_sums[lane] = sum;
    }
    workgroupBarrier();
    var total = 0.0;
    for (var team = 0u; team < TEAMS; team++) {
        total += team_sums[team];
    }
    return total / f32(p.len);
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    // A spare workgroup has an empty run. FXC refuses a barrier after a return.
    let len = select(0u, p.len, flat_group(group) < p.runs);
    let start = flat_group(group) * p.len;
    var centre = 0.0;
    if p.is_centred != 0u {
        var sum = 0.0;
        for (var index = lane; index < len; index += LANES) {
            sum += input[start + index];
        }
        centre = mean(lane, sum);
    }
    var squares = 0.0;
    for (var index = lane; index < len; index += LANES) {
        let value = input[start + index] - centre;
        squares += value * value;
    }
    let scale = inverseSqrt(mean(lane, squares) + p.epsilon);
    for (var index = lane; index < len; index += LANES) {
        var value = (input[start + index] - centre) * scale * weight[index];
        if p.has_bias != 0u {
            value += bias[index];
        }
        out[start + index] = value;
    }
}
