// A softmax in progress, for a quad of queries: each vector has one number for each query.

@group(0) @binding(0) var<storage, read> sinks: array<f32>;
@group(0) @binding(1) var<storage, read_write> parked: array<Sums>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

// One piece of the weighted values, and the weights' total, all relative to the highest score.
struct Sums {
    low: mat4x4f,
    high: mat4x4f,
    total: vec4f,
    peak: vec4f,
}

// Finite, since a shader may not count on infinities.
const LOWEST = -1e30f;
const NO_SUMS = Sums(mat4x4f(), mat4x4f(), vec4f(), vec4f(LOWEST));

// Queries that read one key-value head, over some slots. `tiles.rs` describes the fields.
struct Tile {
    first_query: u32,
    queries: u32,
    pages: u32,
    first_slot: u32,
    end_slot: u32,
    parked_at: u32,
    parts: u32,
}

fn tile_at(index: u32) -> Tile {
    let at = p.tasks + 7u * index;
    return Tile(
        tables[at], tables[at + 1u], tables[at + 2u], tables[at + 3u],
        tables[at + 4u], tables[at + 5u], tables[at + 6u],
    );
}

// Which head of `queries` and of `out` a query is, counting through all rows.
fn query_head(query: u32, head: u32) -> u32 {
    return (query / p.group * p.heads + head) * p.group + query % p.group;
}

fn parking(place: u32, head: u32, quad: u32, piece: u32) -> u32 {
    return ((place * p.heads + head) * QUADS + quad) * p.pieces + piece;
}

fn each_times(columns: mat4x4f, by: vec4f) -> mat4x4f {
    return mat4x4f(columns[0] * by, columns[1] * by, columns[2] * by, columns[3] * by);
}

// The same sums, relative to a peak that is no lower.
fn raised(sums: Sums, peak: vec4f) -> Sums {
    let fade = exp(sums.peak - peak);
    return Sums(each_times(sums.low, fade), each_times(sums.high, fade), sums.total * fade, peak);
}

fn merged(first: Sums, second: Sums) -> Sums {
    let peak = max(first.peak, second.peak);
    let a = raised(first, peak);
    let b = raised(second, peak);
    return Sums(a.low + b.low, a.high + b.high, a.total + b.total, peak);
}

fn finish(sums: Sums, tile: Tile, head: u32, quad: u32, piece: u32) {
    var low = transpose(sums.low);
    var high = transpose(sums.high);
    for (var query = 0u; query < 4u && 4u * quad + query < tile.queries; query++) {
        let at = query_head(tile.first_query + 4u * quad + query, head);
        var total = sums.total[query];
        if p.has_sinks != 0u {
            total += exp(min(sinks[at % (p.heads * p.group)] - sums.peak[query], 80.0));
        }
        var result = Eight(low[query] / total, high[query] / total);
        for (var index = 0u; index < 8u && 8u * piece + index < p.head_size; index++) {
            out[at * p.head_size + 8u * piece + index] = result[index / 4u][index % 4u];
        }
    }
}
