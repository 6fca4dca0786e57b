// A thread has one piece of one head's key and value. A task is a row: its page and its slot.

@group(0) @binding(0) var<storage, read> keys: array<f32>;
@group(0) @binding(1) var<storage, read> values: array<f32>;
@group(0) @binding(2) var<storage, read_write> pages: array<Piece>;

struct Entry {
    // Of the head in its page. `NOWHERE` if the thread has nothing to write.
    start: u32,
    slot: u32,
    piece: u32,
    key: Eight,
    value: Eight,
}

// A head never straddles two workgroups.
fn entry_of(workgroup: vec3u, thread: u32) -> Entry {
    let heads = THREADS / p.pieces;
    let head = flat_group(workgroup) * heads + thread / p.pieces;
    let row = head / p.heads;
    var entry = Entry(NOWHERE, 0u, thread % p.pieces, Eight(), Eight());
    if thread < heads * p.pieces && row < p.task_count {
        entry.start = head_start(tables[p.tasks + 2u * row], head % p.heads);
        entry.slot = tables[p.tasks + 2u * row + 1u];
        let low = pair_of(head, 8u * entry.piece);
        let high = pair_of(head, 8u * entry.piece + 4u);
        entry.key = Eight(low[0], high[0]);
        entry.value = Eight(low[1], high[1]);
    }
    return entry;
}

// Four columns of the key and of the value, with zeros beyond the head.
fn pair_of(head: u32, column: u32) -> mat2x4f {
    let columns = column + vec4(0u, 1u, 2u, 3u);
    let at = head * p.head_size + min(columns, vec4(p.head_size - 1u));
    let is_real = columns < vec4(p.head_size);
    return mat2x4f(
        select(vec4f(), vec4(keys[at.x], keys[at.y], keys[at.z], keys[at.w]), is_real),
        select(vec4f(), vec4(values[at.x], values[at.y], values[at.z], values[at.w]), is_real),
    );
}

fn put(entry: Entry, key: Piece, value: Piece) {
    pages[entry.start + key_offset(entry.slot, entry.piece)] = key;
    pages[entry.start + value_offset(entry.slot, entry.piece)] = value;
}
