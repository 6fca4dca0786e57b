// Looks up rows of a table. A thread unpacks one run of one row.

struct Params {
    ids: u32,
    count: u32,
    columns: u32,
    units: u32,
    // The table's rows that this piece holds.
    first_row: u32,
    rows: u32,
    accumulate: u32,
}

var<immediate> p: Params;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    prepare_levels(thread);
    let index = flat_group(group) * THREADS + thread;
    let token = index / (2u * p.units);
    if token >= p.count {
        return;
    }
    let row = tables[p.ids + token] - p.first_row;
    if row >= p.rows {
        return;
    }
    let unit = index / 2u % p.units;
    var values = unpack(place(row, unit, p.units), index % 2u);
    let column = run_column(unit, index % 2u);
    for (var i = 0u; i < 16u && column + i < p.columns; i++) {
        let at = token * p.columns + column + i;
        var value = values[i / 4u][i % 4u];
        if p.accumulate != 0u {
            value += out[at];
        }
        out[at] = value;
    }
}
