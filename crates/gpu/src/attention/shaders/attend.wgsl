// A workgroup takes one tile and one key-value head through the tile's slots, a chunk at a time.
// First each thread scores one slot. Then each weighs one piece of the values of its lane's slots.
// The second quad is written out, not looped over, so that its sums surely stay in registers.

@group(0) @binding(3) var<storage, read> queries: array<f32>;
@group(0) @binding(4) var<storage, read> pages: array<Piece>;

const MOST_LANES = 16u;
const HAS_SECOND = QUADS == 2u;
// Equals 1 if there is a second quad, and is in range otherwise.
const SECOND = QUADS - 1u;

// Four columns of a quad each. After the last chunk, the threads' sums pass through here.
var<workgroup> columns: array<mat4x4f, THREADS>;
var<workgroup> weights: array<array<vec4f, THREADS>, QUADS>;
var<workgroup> starts: array<u32, THREADS>;
var<workgroup> peaks: array<atomic<i32>, 4u * QUADS>;

// A quad's queries. The tile's last stands in for any that it lacks.
fn quad_of(tile: Tile, quad: u32) -> vec4u {
    return tile.first_query + min(4u * quad + vec4(0u, 1u, 2u, 3u), vec4(tile.queries - 1u));
}

fn query_columns(query: u32, head: u32, first: u32) -> vec4f {
    let indices = first + vec4(0u, 1u, 2u, 3u);
    let at = query_head(query, head) * p.head_size + min(indices, vec4(p.head_size - 1u));
    let found = vec4(queries[at.x], queries[at.y], queries[at.z], queries[at.w]);
    let scaled = select(vec4f(), found * p.scale, indices < vec4(p.head_size));
    if IS_TURNED {
        return spread(scaled) * p.turn_scale;
    }
    return scaled;
}

// Fills `columns`, in the basis of the stored keys.
fn load_queries(tile: Tile, head: u32, thread: u32) {
    let quad = quad_of(tile, thread / (2u * p.pieces));
    let first = 4u * (thread % (2u * p.pieces));
    var own = mat4x4f();
    if thread < QUADS * 2u * p.pieces {
        own = transpose(mat4x4f(
            query_columns(quad.x, head, first), query_columns(quad.y, head, first),
            query_columns(quad.z, head, first), query_columns(quad.w, head, first),
        ));
    }
    if IS_TURNED {
        for (var stride = 1u; 4u * stride < p.turn_block; stride *= 2u) {
            columns[thread] = own;
            workgroupBarrier();
            own = columns[thread ^ stride] + own * select(1.0, -1.0, (thread & stride) != 0u);
            workgroupBarrier();
        }
    }
    columns[thread] = own;
}

// The first slot that each query of a quad sees, and the end of those that it sees.
struct Sight {
    first: vec4u,
    end: vec4u,
}

fn sight_of(tile: Tile, quad: u32) -> Sight {
    let at = p.seen + 2u * (quad_of(tile, quad) / p.group);
    return Sight(
        vec4(tables[at.x], tables[at.y], tables[at.z], tables[at.w]),
        vec4(tables[at.x + 1u], tables[at.y + 1u], tables[at.z + 1u], tables[at.w + 1u]),
    );
}

fn sees(sight: Sight, slot: u32, start: u32) -> vec4<bool> {
    return (sight.first <= vec4(slot)) & (vec4(slot) < sight.end) & vec4(start != NOWHERE);
}

fn score(quad: u32, piece: u32, key: Eight) -> vec4f {
    let at = 2u * (quad * p.pieces + piece);
    return columns[at] * key[0] + columns[at + 1u] * key[1];
}

// Between a float's bits and an integer of the same order, either way.
fn ordered(bits: vec4i) -> vec4i {
    return bits ^ ((bits >> vec4(31u)) & vec4(0x7fffffff));
}

// Few scores beat the peak so far, so this seldom waits.
fn offer(quad: u32, scores: vec4f, is_higher: vec4<bool>) {
    let ranks = ordered(bitcast<vec4i>(scores));
    if is_higher.x { atomicMax(&peaks[4u * quad], ranks.x); }
    if is_higher.y { atomicMax(&peaks[4u * quad + 1u], ranks.y); }
    if is_higher.z { atomicMax(&peaks[4u * quad + 2u], ranks.z); }
    if is_higher.w { atomicMax(&peaks[4u * quad + 3u], ranks.w); }
}

fn peak_of(quad: u32) -> vec4f {
    return bitcast<vec4f>(ordered(vec4(
        atomicLoad(&peaks[4u * quad]), atomicLoad(&peaks[4u * quad + 1u]),
        atomicLoad(&peaks[4u * quad + 2u]), atomicLoad(&peaks[4u * quad + 3u]),
    )));
}

fn outer(weight: vec4f, four: vec4f) -> mat4x4f {
    return mat4x4f(weight * four.x, weight * four.y, weight * four.z, weight * four.w);
}

fn with_value(sums: Sums, weight: vec4f, value: Eight, scale: f32) -> Sums {
    let low = sums.low + outer(weight * scale, value[0]);
    let high = sums.high + outer(weight * scale, value[1]);
    return Sums(low, high, sums.total + weight, sums.peak);
}

// Gives the threads of the first lane the sums over all lanes, half of a piece at a time.
fn over_lanes(own: Sums, thread: u32, lanes: u32) -> Sums {
    var sums = own;
    for (var side = 0u; side < 2u; side++) {
        workgroupBarrier();
        columns[thread] = sums.low;
        weights[0][thread] = own.total;
        workgroupBarrier();
        var sum = sums.low;
        var total = own.total;
        for (var lane = 1u; thread < p.pieces && lane < lanes; lane++) {
            sum += columns[lane * p.pieces + thread];
            total += weights[0][lane * p.pieces + thread];
        }
        sums = Sums(sums.high, sum, total, own.peak);
    }
    return sums;
}

fn conclude(own: Sums, tile: Tile, head: u32, quad: u32, thread: u32, lanes: u32) {
    var sums = over_lanes(own, thread, lanes);
    if thread < p.pieces {
        let at = parking(tile.parked_at, head, quad, thread);
        if p.is_first_shard == 0u {
            sums = merged(parked[at], sums);
        }
        if p.is_last_shard != 0u && tile.parts == 1u {
            finish(sums, tile, head, quad, thread);
        } else {
            parked[at] = sums;
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    let head = flat_group(workgroup) / p.task_count;
    if head >= p.heads {
        return;
    }
    let tile = tile_at(flat_group(workgroup) % p.task_count);
    load_queries(tile, head, thread);
    if thread < 4u * QUADS {
        atomicStore(&peaks[thread], ordered(bitcast<vec4i>(vec4f(LOWEST))).x);
    }
    workgroupBarrier();

    let lanes = min(THREADS / p.pieces, MOST_LANES);
    let first_sight = sight_of(tile, 0u);
    let second_sight = sight_of(tile, SECOND);
    var first = NO_SUMS;
    var second = NO_SUMS;
    let first_chunk = tile.first_slot - tile.first_slot % PAGE_SLOTS;
    for (var chunk = first_chunk; chunk < tile.end_slot; chunk += THREADS) {
        // Other slots are never read: they may hold anything, and zero times NaN is not zero.
        let slot = chunk + thread;
        var start = NOWHERE;
        if slot >= tile.first_slot && slot < tile.end_slot {
            start = head_start(tables[p.page_table + tile.pages + slot / PAGE_SLOTS], head);
        }
        var scores = mat2x4f();
        if start != NOWHERE {
            for (var piece = 0u; piece < p.pieces; piece++) {
                let key = widen(pages[start + key_offset(slot, piece)]);
                scores[0] += score(0u, piece, key);
                if HAS_SECOND {
                    scores[1] += score(SECOND, piece, key);
                }
            }
            scores *= scales(start + scales_offset(slot)).x;
        }
        let first_sees = sees(first_sight, slot, start);
        let second_sees = sees(second_sight, slot, start);
        offer(0u, scores[0], first_sees & (scores[0] > first.peak));
        if HAS_SECOND {
            offer(SECOND, scores[1], second_sees & (scores[1] > second.peak));
        }
        workgroupBarrier();

        starts[thread] = start;
        first = raised(first, peak_of(0u));
        weights[0][thread] = select(vec4f(), exp(scores[0] - first.peak), first_sees);
        if HAS_SECOND {
            second = raised(second, peak_of(SECOND));
            weights[SECOND][thread] = select(vec4f(), exp(scores[1] - second.peak), second_sees);
        }
        workgroupBarrier();

        let filled = select(0u, min(tile.end_slot - chunk, THREADS), thread < lanes * p.pieces);
        for (var index = thread / p.pieces; index < filled; index += lanes) {
            let at = starts[index];
            if at != NOWHERE {
                let value = widen(pages[at + value_offset(index, thread % p.pieces)]);
                let scale = scales(at + scales_offset(index)).y;
                first = with_value(first, weights[0][index], value, scale);
                if HAS_SECOND {
                    second = with_value(second, weights[SECOND][index], value, scale);
                }
            }
        }
    }

    // Written out twice, this would double the time that compiling takes.
    let quads = select(1u, (tile.queries + 3u) / 4u, HAS_SECOND);
    for (var quad = 0u; quad < quads; quad++) {
        conclude(first, tile, head, quad, thread, lanes);
        first = second;
    }
}
