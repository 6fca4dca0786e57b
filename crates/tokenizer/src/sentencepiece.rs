//! SentencePiece's BPE, which ranks merges by the score of the merged piece and breaks ties from
//! the left. A list of ranked pairs, as the `tokenizers` crate wants, cannot express those ties.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

pub struct SentencePiece {
    /// The id and the rank of each piece. Pieces with the same score share a rank.
    pieces: HashMap<String, (u32, usize)>,
    bytes: Vec<Option<u32>>,
    unknown: Option<u32>,
}

/// A symbol of the text being merged. It is stored at the offset of its first byte.
#[derive(Clone, Copy, Default)]
struct Symbol {
    previous: usize,
    /// Zero once the symbol has been merged into the one before it.
    end: usize,
}

impl SentencePiece {
    /// `pieces` holds each piece's text, id and score; `bytes` the id of each byte's token.
    pub fn new(
        mut pieces: Vec<(&str, u32, f32)>,
        bytes: Vec<Option<u32>>,
        unknown: Option<u32>,
    ) -> Self {
        pieces.sort_by(|a, b| b.2.total_cmp(&a.2));
        let ranked = pieces.chunk_by(|a, b| a.2 == b.2).enumerate().flat_map(|(rank, tied)| {
            tied.iter().map(move |&(text, id, _)| (text.to_owned(), (id, rank)))
        });
        Self { pieces: ranked.collect(), bytes, unknown }
    }

    pub fn tokenize(&self, text: &str, ids: &mut Vec<u32>) {
        let symbols = self.merge(text);
        let mut start = 0;
        while start < text.len() {
            let piece = &text[start..symbols[start].end];
            start += piece.len();
            if let Some(&(id, _)) = self.pieces.get(piece) {
                ids.push(id);
                continue;
            }
            let bytes = piece.bytes().map(|byte| self.bytes[usize::from(byte)]);
            match bytes.collect::<Option<Vec<u32>>>() {
                Some(bytes) => ids.extend(bytes),
                None => ids.extend(self.unknown),
            }
        }
    }

    fn merge(&self, text: &str) -> Vec<Symbol> {
        let candidate = |start: usize, end: usize| {
            self.pieces.get(&text[start..end]).map(|&(_, rank)| Reverse((rank, start, end)))
        };
        let mut symbols = vec![Symbol::default(); text.len()];
        let mut queue = BinaryHeap::new();
        let mut previous = 0;
        for (start, character) in text.char_indices() {
            let end = start + character.len_utf8();
            symbols[start] = Symbol { previous, end };
            if start > 0 {
                queue.extend(candidate(previous, end));
            }
            previous = start;
        }
        while let Some(Reverse((_, start, end))) = queue.pop() {
            let middle = symbols[start].end;
            let outdated = middle == 0 || middle >= end || symbols[middle].end != end;
            if outdated {
                continue;
            }
            symbols[middle].end = 0;
            symbols[start].end = end;
            if start > 0 {
                queue.extend(candidate(symbols[start].previous, end));
            }
            if let Some(next) = symbols.get_mut(end) {
                next.previous = start;
                queue.extend(candidate(start, next.end));
            }
        }
        symbols
    }
}
