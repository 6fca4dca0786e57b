// Copies or adds a block of values, one for each invocation.

struct Params {
    source_rows: u32,
    source_width: u32,
    source_column: u32,
    out_rows: u32,
    out_width: u32,
    out_column: u32,
    len: u32,
    width: u32,
    adds: u32,
    factor: f32,
    has_row_factors: u32,
    padding: u32,
}
var<immediate> p: Params;

@group(0) @binding(0) var<storage, read> source: array<f32>;
@group(0) @binding(1) var<storage, read> row_factors: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

const NO_TABLE = 0xffffffffu;

fn listed(table: u32, row: u32) -> u32 {
    if table == NO_TABLE {
        return row;
    }
    return tables[table + row];
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let index = flat_group(group) * LANES + lane;
    if index >= p.len {
        return;
    }
    let row = index / p.width;
    let column = index % p.width;
    let place = listed(p.out_rows, row) * p.out_width + p.out_column + column;
    var value = source[listed(p.source_rows, row) * p.source_width + p.source_column + column];
    if p.has_row_factors != 0u {
        value *= row_factors[row];
    }
    if p.adds != 0u {
        value = out[place] + value * p.factor;
    }
    out[place] = value;
}
