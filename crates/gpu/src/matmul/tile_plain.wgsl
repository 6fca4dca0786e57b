// tile.wgsl with ordinary arithmetic. A thread sums four neighbouring tokens for every eighth row.

const LINES = 2u * TOKENS;

// The lines' first four values, then their next four, so that neighbours use different banks.
var<workgroup> tile: array<vec4<Element>, 8u * LINES>;

fn put(line: u32, quad: u32, values: vec4<Element>) {
    tile[quad * LINES + line] = values;
}

fn four_lines(at: u32, step: u32) -> mat4x4f {
    return mat4x4f(
        vec4f(tile[at]),
        vec4f(tile[at + step]),
        vec4f(tile[at + 2u * step]),
        vec4f(tile[at + 3u * step]),
    );
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let job = job_at(group.x);
    if job.tokens == 0u {
        return;
    }
    prepare_levels(thread);
    let filler = filler_for(job, group.y, thread);
    let row = thread % 8u;
    let token = thread / 8u * 4u;
    var upper = mat4x4f();
    var lower = mat4x4f();
    for (var unit = 0u; unit < p.units; unit++) {
        fill(filler, unit);
        workgroupBarrier();
        if token < job.tokens {
            for (var at = 0u; at < 8u * LINES; at += LINES) {
                let inputs = transpose(four_lines(at + FIRST_TOKEN_LINE + token, 1u));
                upper += inputs * four_lines(at + row, 8u);
                lower += inputs * four_lines(at + row + 32u, 8u);
            }
        }
        workgroupBarrier();
    }
    for (var i = 0u; i < 8u; i++) {
        let sums = select(lower[i % 4u], upper[i % 4u], i < 4u);
        for (var j = 0u; j < 4u; j++) {
            finish_tiled(job, token + j, group.y * TOKENS + row + 8u * i, sums[j]);
        }
    }
}
