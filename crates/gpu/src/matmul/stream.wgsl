// The kernel for one token or a few, whose time is that of reading the weights.
// A workgroup takes one group of rows. Its threads read that group's bytes front to back together,
// each summing every few units of one row, and then add their sums up.

const SLICES = THREADS / GROUP;

// Each component is one token's.
var<workgroup> partial_sums: array<vec4f, THREADS>;

fn run_product(values: mat4x4f, row: u32, column: u32) -> vec4f {
    let x = input_run(row, column);
    return values[0] * x[0] + values[1] * x[1] + values[2] * x[2] + values[3] * x[3];
}

fn unit_product(first: mat4x4f, second: mat4x4f, row: u32, unit: u32) -> f32 {
    let terms = run_product(first, row, run_column(unit, 0u))
        + run_product(second, row, run_column(unit, 1u));
    return terms.x + terms.y + terms.z + terms.w;
}

fn slice_sums(job: Job, band: u32, thread: u32) -> vec4f {
    let row = stored_row(job, band * GROUP + thread % GROUP);
    let inputs = vec4(input_row(job, 0u), input_row(job, 1u), input_row(job, 2u), input_row(job, 3u));
    var sums = vec4f();
    for (var unit = thread / GROUP; unit < p.units; unit += SLICES) {
        let at = place(row, unit, p.units);
        let first = unpack(at, 0u);
        let second = unpack(at, 1u);
        sums.x += unit_product(first, second, inputs.x, unit);
        if TOKENS > 1u && job.tokens > 1u {
            sums.y += unit_product(first, second, inputs.y, unit);
            if job.tokens > 2u {
                sums.z += unit_product(first, second, inputs.z, unit);
                sums.w += unit_product(first, second, inputs.w, unit);
            }
        }
    }
    return sums;
}

// Of every `stride` threads, the first GROUP bring the sums of all.
fn add_up(job: Job, band: u32, thread: u32, sums: vec4f, stride: u32) {
    if thread % stride < GROUP {
        partial_sums[thread] = sums;
    }
    workgroupBarrier();
    if thread < GROUP * TOKENS {
        var sum = 0.0;
        for (var at = thread % GROUP; at < THREADS; at += stride) {
            sum += partial_sums[at][thread / GROUP];
        }
        finish(job, thread / GROUP, band * GROUP + thread % GROUP, sum);
    }
}
