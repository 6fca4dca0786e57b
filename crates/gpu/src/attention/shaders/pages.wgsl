// What the kernels on pages share. `pages.rs` describes the layout and the parameters.

struct Params {
    heads: u32,
    head_size: u32,
    pieces: u32,
    head_pieces: u32,
    turn_block: u32,
    turn_scale: f32,
    first_page: u32,
    shard_pages: u32,
    tasks: u32,
    task_count: u32,
    group: u32,
    seen: u32,
    page_table: u32,
    scale: f32,
    has_sinks: u32,
    is_first_shard: u32,
    is_last_shard: u32,
}
var<immediate> p: Params;

// Eight neighbouring values of a head.
alias Eight = mat2x4f;

const PAGE_SLOTS = 32u;
const NOWHERE = 0xffffffffu;

// Where a head of a page starts, if the bound shard has the page.
fn head_start(page: u32, head: u32) -> u32 {
    let index = page - p.first_page;
    return select(NOWHERE, (index * p.heads + head) * p.head_pieces, index < p.shard_pages);
}

fn key_offset(slot: u32, piece: u32) -> u32 {
    return piece * PAGE_SLOTS + slot % PAGE_SLOTS;
}

fn value_offset(slot: u32, piece: u32) -> u32 {
    return (PAGE_SLOTS + slot % PAGE_SLOTS) * p.pieces + piece;
}

fn scales_offset(slot: u32) -> u32 {
    return 2u * PAGE_SLOTS * p.pieces + slot % PAGE_SLOTS;
}

// The first two levels of a Hadamard rotation.
fn spread(v: vec4f) -> vec4f {
    let pairs = vec4(v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w);
    return vec4(pairs.xy + pairs.zw, pairs.xy - pairs.zw);
}
