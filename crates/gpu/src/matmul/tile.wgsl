// The kernel for many tokens. A workgroup makes a square of TOKENS tokens by as many rows. For each
// unit it unpacks the rows' weights once into workgroup memory, beside the tokens' inputs, and
// multiplies the two. Both are held as `Element`, and sums are always f32.
//
// Places in a tile that have no row or token keep whatever they held, which reaches no result.

// From shrink.wgsl, if `Element` is f16.
@group(0) @binding(5) var<storage, read> exponents: array<u32>;

// A tile has a line of 32 values for each row, and then one for each token.
const FIRST_TOKEN_LINE = TOKENS;

// The thread that fills half a row's line and half a token's.
struct Filler {
    line: u32,
    run: u32,
    has_row: bool,
    has_token: bool,
    stored_row: u32,
    input_row: u32,
    factor: f32,
}

fn filler_for(job: Job, band: u32, thread: u32) -> Filler {
    let line = thread % TOKENS;
    let run = thread / TOKENS;
    let row = band * TOKENS + line;
    let source = input_row(job, line);
    var factor = 1.0;
    if IS_HALF != 0u {
        factor = bitcast<f32>((254u - exponents[source]) << 23u);
    }
    let has_row = run < 2u && row < p.rows;
    let has_token = run < 2u && line < job.tokens;
    return Filler(line, run, has_row, has_token, stored_row(job, row), source, factor);
}

fn put_run(line: u32, run: u32, values: mat4x4f) {
    put(line, 4u * run, vec4<Element>(values[0]));
    put(line, 4u * run + 1u, vec4<Element>(values[1]));
    put(line, 4u * run + 2u, vec4<Element>(values[2]));
    put(line, 4u * run + 3u, vec4<Element>(values[3]));
}

fn fill(filler: Filler, unit: u32) {
    if filler.has_row {
        let values = unpack(place(filler.stored_row, unit, p.units), filler.run);
        put_run(filler.line, filler.run, values);
    }
    if filler.has_token {
        let values = input_run(filler.input_row, run_column(unit, filler.run));
        put_run(FIRST_TOKEN_LINE + filler.line, filler.run, values * filler.factor);
    }
}

// Undoes the token's factor.
fn finish_tiled(job: Job, token: u32, row: u32, sum: f32) {
    var factor = 1.0;
    if IS_HALF != 0u {
        factor = bitcast<f32>(exponents[input_row(job, token)] << 23u);
    }
    finish(job, token, row, sum * factor);
}
