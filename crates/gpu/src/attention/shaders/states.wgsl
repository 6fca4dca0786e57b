// What the kernels on recurrent states share. `recurrence.rs` describes the layout and parameters.

struct Params {
    spans: u32,
    channels: u32,
    taps: u32,
    key_heads: u32,
    value_heads: u32,
    value_size: u32,
    is_tiled: u32,
    history: u32,
    stride: u32,
}
var<immediate> p: Params;

@group(0) @binding(0) var<storage, read_write> states: array<f32>;

struct Span {
    first_row: u32,
    rows: u32,
    // Where its state starts in the bound shard.
    state: u32,
    is_new: bool,
    kept: u32,
    revocable: u32,
    // Where its kept rows, and then its own, lie among the prepared ones.
    first_prepared: u32,
}

fn span_at(index: u32) -> Span {
    let at = p.spans + 7u * index;
    return Span(
        tables[at], tables[at + 1u], tables[at + 2u], tables[at + 3u] != 0u,
        tables[at + 4u], tables[at + 5u], tables[at + 6u],
    );
}
