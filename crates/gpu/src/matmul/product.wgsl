// What the kernels for `input x weights^T` share: which rows they take, and where results go.
// A workgroup's x names its job, and its y a band of the matrix's rows.

struct Params {
    columns: u32,
    units: u32,
    // Rows of a whole matrix, which is the output's width.
    width: u32,
    // What this piece holds of a stack's members, and of each one's rows.
    first_member: u32,
    members: u32,
    first_row: u32,
    rows: u32,
    // ALL, LISTED or ROUTED.
    selection: u32,
    count: u32,
    list: u32,
    // Output row `i` is made from input row `first_input + i / fan_out`.
    first_input: u32,
    fan_out: u32,
    has_bias: u32,
    accumulate: u32,
    scale: f32,
}

const ALL = 0u;
const LISTED = 1u;
const ROUTED = 2u;

var<immediate> p: Params;
@group(0) @binding(1) var<storage, read> input: array<vec4f>;
@group(0) @binding(2) var<storage, read> bias: array<f32>;
// For each job: its member of the stack, its count of tokens, and room for TOKENS output rows.
@group(0) @binding(3) var<storage, read> routes: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;

// Up to TOKENS rows of the input that meet one matrix.
struct Job {
    member: u32,
    first: u32,
    // Zero for a spare job, or one whose matrix is in another piece.
    tokens: u32,
}

fn job_at(index: u32) -> Job {
    if p.selection != ROUTED {
        return Job(0u, index * TOKENS, min(TOKENS, p.count - index * TOKENS));
    }
    let at = index * (2u + TOKENS);
    let member = routes[at];
    return Job(member, at + 2u, select(0u, routes[at + 1u], member - p.first_member < p.members));
}

// Tokens past the job's end repeat its last.
fn output_row(job: Job, token: u32) -> u32 {
    let at = job.first + min(token, job.tokens - 1u);
    if p.selection == ALL {
        return at;
    }
    if p.selection == LISTED {
        return tables[p.list + at];
    }
    return routes[at];
}

fn input_row(job: Job, token: u32) -> u32 {
    return p.first_input + output_row(job, token) / p.fan_out;
}

// Where a row of the job's matrix is in the piece.
fn stored_row(job: Job, row: u32) -> u32 {
    return (job.member - p.first_member) * ((p.rows + GROUP - 1u) / GROUP * GROUP) + row;
}

// Rows that end within a unit need not be aligned, and read as zeros past their end.
fn four_ragged(row: u32, column: u32) -> vec4f {
    let columns = column + vec4(0u, 1u, 2u, 3u);
    let at = row * p.columns + min(columns, vec4(p.columns - 1u));
    let load = at / 4u;
    let part = at % 4u;
    let values = vec4(
        input[load.x][part.x],
        input[load.y][part.y],
        input[load.z][part.z],
        input[load.w][part.w],
    );
    return select(vec4f(), values, columns < vec4(p.columns));
}

fn input_run(row: u32, column: u32) -> mat4x4f {
    if IS_RAGGED != 0u {
        return mat4x4f(
            four_ragged(row, column),
            four_ragged(row, column + 4u),
            four_ragged(row, column + 8u),
            four_ragged(row, column + 12u),
        );
    }
    let at = (row * p.columns + column) / 4u;
    return mat4x4f(input[at], input[at + 1u], input[at + 2u], input[at + 3u]);
}

fn finish(job: Job, token: u32, row: u32, sum: f32) {
    if token >= job.tokens || row >= p.rows {
        return;
    }
    let column = p.first_row + row;
    let at = output_row(job, token) * p.width + column;
    var value = sum * p.scale;
    if p.has_bias != 0u {
        value += bias[job.member * p.width + column];
    }
    if p.accumulate != 0u {
        value += out[at];
    }
    out[at] = value;
}
