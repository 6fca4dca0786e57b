// The input rows that a state keeps: a few settled ones, and then the revocable ones.
// A column belongs to one workgroup, whose lanes share the rows. The kernel defines `input_at`.

// One column of one input.
struct Column {
    input: u32,
    index: u32,
    width: u32,
    // Settled rows that are kept.
    lead: u32,
    // Where the input's history lies in a state.
    start: u32,
}

// Counts through the settled rows, the kept revocable ones and then the span's own.
fn history(span: Span, column: Column, row: u32) -> f32 {
    let stored = column.lead + span.kept;
    if row >= stored {
        let own = span.first_row + row - stored;
        return input_at(column.input, own * column.width + column.index);
    }
    if span.is_new {
        return 0.0;
    }
    return states[span.state + column.start + row * column.width + column.index];
}

// Rows only move towards the start, so they can move in place.
fn advance(span: Span, column: Column) {
    let first = span.kept + span.rows - span.revocable;
    for (var row = 0u; row < column.lead + span.revocable; row++) {
        let value = history(span, column, first + row);
        states[span.state + column.start + row * column.width + column.index] = value;
    }
}
