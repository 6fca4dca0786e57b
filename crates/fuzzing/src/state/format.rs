//! A second writer of saved states, which follows their specification and checks nothing.

use std::ops::Range;

use serde_json::Value;

const LENGTHS: Range<usize> = 12..28;
const SETUP: usize = LENGTHS.end + 32;
const MAX_SLOTS: u32 = 400;

pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(*blake3::hash(&bytes).as_bytes());
    bytes
}

pub fn seal(mut state: Vec<u8>) -> Vec<u8> {
    let len = (state.len() + blake3::OUT_LEN) as u64;
    if let Some(lengths) = state.get_mut(LENGTHS) {
        lengths.copy_from_slice([len, !len].map(u64::to_le_bytes).as_flattened());
    }
    with_checksum(state)
}

/// The model and setup come from the saved `empty` sequence. One with a row took `one_row_len`.
pub fn write(numbers: &Value, empty: &[u8], one_row_len: usize) -> Vec<u8> {
    let words = empty[SETUP..].as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize);
    let words = Vec::from_iter(words);
    let mut row_bytes = [0; 3];
    words[3..=words[0]].chunks(3).for_each(|layer| row_bytes[layer[0]] += layer[2]);
    let settled_bytes = one_row_len - empty.len() - 4 - row_bytes[0] - row_bytes[1];

    let mut state = empty[..SETUP + 4 * (1 + words[0])].to_vec();
    let sequences = numbers["sequences"].as_array().map_or(&[][..], Vec::as_slice);
    put(&mut state, &[number(&numbers["scope"])]);
    put_list(&mut state, &list(&numbers["tokens"]).unwrap_or_default());
    put(&mut state, &[sequences.len() as u32]);
    for sequence in sequences {
        let counted = || (0..number(&sequence["len"]).min(MAX_SLOTS)).collect();
        let positions = list(&sequence["positions"]).unwrap_or_else(counted);
        let (len, revocable) = (positions.len() as u32, number(&sequence["revocable"]));
        put(&mut state, &[number(&sequence["label"])]);
        put_list(&mut state, &positions);
        put(&mut state, &[revocable]);
        let mut bytes = match len {
            0 => 0,
            _ => settled_bytes + revocable.min(MAX_SLOTS) as usize * (row_bytes[2] - settled_bytes),
        };
        for (kind, name) in ["full", "window"].into_iter().enumerate() {
            let usual = if kind == 1 && row_bytes[1] == 0 { [len, len, 0] } else { [0; 3] };
            let run = list(&sequence[name]).and_then(|run| run.try_into().ok()).unwrap_or(usual);
            put(&mut state, &run);
            bytes += len.saturating_sub(run[1]) as usize * row_bytes[kind];
        }
        state.resize(state.len() + bytes, number(&numbers["fill"]) as u8);
    }
    seal(state)
}

fn number(value: &Value) -> u32 {
    value.as_i64().unwrap_or(0) as u32
}

fn list(value: &Value) -> Option<Vec<u32>> {
    Some(value.as_array()?.iter().map(number).collect())
}

fn put(state: &mut Vec<u8>, numbers: &[u32]) {
    state.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
}

fn put_list(state: &mut Vec<u8>, items: &[u32]) {
    put(state, &[items.len() as u32]);
    put(state, items);
}
