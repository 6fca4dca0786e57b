// Merges the parts of tiles that were split. Several lanes share the parts of each piece.

var<workgroup> of_lanes: array<array<Sums, PIECES>, LANES>;

@compute @workgroup_size(PIECES, LANES)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_id) thread: vec3u) {
    let index = flat_group(workgroup) * PIECES + thread.x;
    let piece = index % p.pieces;
    let quad = index / p.pieces % QUADS;
    let head = index / (p.pieces * QUADS) % p.heads;
    let task = index / (p.pieces * QUADS * p.heads);
    let is_real = task < p.task_count;
    let tile = tile_at(select(0u, task, is_real));
    var sums = NO_SUMS;
    for (var part = thread.y; is_real && part < tile.parts; part += LANES) {
        sums = merged(sums, parked[parking(tile.parked_at + part, head, quad, piece)]);
    }
    of_lanes[thread.y][thread.x] = sums;
    workgroupBarrier();
    if is_real && thread.y == 0u {
        for (var lane = 1u; lane < min(tile.parts, LANES); lane++) {
            sums = merged(sums, of_lanes[lane][thread.x]);
        }
        finish(sums, tile, head, quad, piece);
    }
}
