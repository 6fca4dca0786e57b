// tile.wgsl on cooperative matrices of SIDE by SIDE values: `Inputs`, `Weights` and `Sums`.
// Each of the first four subgroups takes a quarter of the square.

const QUARTER = TOKENS / 2u;
const ACROSS = QUARTER / SIDE;
// The padding keeps lines aligned, and starts neighbours in different banks.
const LINE = 40u;

var<workgroup> tile: array<Element, 2u * TOKENS * LINE>;
// SIDE tokens from each half of the tokens, for all rows.
var<workgroup> results: array<f32, 2u * SIDE * TOKENS>;

fn put(line: u32, quad: u32, values: vec4<Element>) {
    let at = line * LINE + 4u * quad;
    tile[at] = values.x;
    tile[at + 1u] = values.y;
    tile[at + 2u] = values.z;
    tile[at + 3u] = values.w;
}

alias Quarter = array<Sums, ACROSS * ACROSS>;

fn multiply(sums: ptr<function, Quarter>, token: u32, row: u32) {
    for (var column = 0u; column < 32u; column += SIDE) {
        for (var i = 0u; i < ACROSS; i++) {
            let line = FIRST_TOKEN_LINE + token + i * SIDE;
            let inputs = coopLoadT<Inputs>(&tile[line * LINE + column], LINE);
            for (var j = 0u; j < ACROSS; j++) {
                let values = coopLoad<Weights>(&tile[(row + j * SIDE) * LINE + column], LINE);
                (*sums)[i * ACROSS + j] = coopMultiplyAdd(inputs, values, (*sums)[i * ACROSS + j]);
            }
        }
    }
}

fn store(sums: ptr<function, Quarter>, i: u32, at: u32) {
    for (var j = 0u; j < ACROSS; j++) {
        coopStoreT((*sums)[i * ACROSS + j], &results[at + j * SIDE], TOKENS);
    }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let job = job_at(group.x);
    if job.tokens == 0u {
        return;
    }
    prepare_levels(thread);
    let filler = filler_for(job, group.y, thread);
    let row = subgroup % 2u * QUARTER;
    let token = subgroup / 2u * QUARTER;
    var sums = Quarter();
    for (var unit = 0u; unit < p.units; unit++) {
        fill(filler, unit);
        workgroupBarrier();
        if token < job.tokens {
            multiply(&sums, token, row);
        }
        workgroupBarrier();
    }
    for (var i = 0u; i < ACROSS; i++) {
        if token < job.tokens {
            store(&sums, i, subgroup / 2u * SIDE * TOKENS + row);
        }
        workgroupBarrier();
        for (var at = thread; at < 2u * SIDE * TOKENS; at += THREADS) {
            let line = at / TOKENS;
            let owner = line / SIDE * QUARTER + i * SIDE + line % SIDE;
            finish_tiled(job, owner, group.y * TOKENS + at % TOKENS, results[at]);
        }
        workgroupBarrier();
    }
}
