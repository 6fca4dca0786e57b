//! Reads SentencePiece's own `tokenizer.model`, a protocol buffer, as transformers converts it.

use std::collections::HashSet;

use tokenizers::decoders::{byte_fallback::ByteFallback, sequence, strip::Strip};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::normalizers::replace::ReplacePattern::Regex;
use tokenizers::normalizers::{Prepend, Replace, Sequence};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{AddedToken, Result, Tokenizer};

use crate::preparation;
use crate::spelling::SPACE_MARK;

pub const FILE: &str = "tokenizer.model";

const DAMAGED: &str = "cut short, or not a SentencePiece model";

/// Real pieces have under 50 bytes. Finding the merges takes the square of this.
const MAX_PIECE_BYTES: usize = 1024;

const NORMAL: u64 = 1;
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
const BPE_MODEL: u64 = 2;

/// Each field's number, and its integer or else its bytes.
struct Message<'a>(Vec<(u64, u64, &'a [u8])>);

impl<'a> Message<'a> {
    fn read(mut rest: &'a [u8]) -> Result<Self> {
        fn integer(rest: &mut &[u8]) -> Result<u64> {
            let last = rest.iter().take(10).position(|byte| byte & 0x80 == 0).ok_or(DAMAGED)?;
            let bytes = rest.split_off(..=last).ok_or(DAMAGED)?;
            Ok(bytes.iter().rfold(0, |high, byte| high << 7 | u64::from(byte & 0x7f)))
        }
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let key = integer(&mut rest)?;
            let (value, len) = match key & 7 {
                0 => (integer(&mut rest)?, 0),
                1 => (0, 8),
                2 => (0, usize::try_from(integer(&mut rest)?)?),
                5 => (0, 4),
                _ => return Err(DAMAGED.into()),
            };
            fields.push((key >> 3, value, rest.split_off(..len).ok_or(DAMAGED)?));
        }
        Ok(Self(fields))
    }

    fn integer(&self, number: u64, default: u64) -> u64 {
        self.0.iter().rfind(|field| field.0 == number).map_or(default, |field| field.1)
    }

    fn all(&self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |field| field.0 == number).map(|field| field.2)
    }

    fn bytes(&self, number: u64) -> &'a [u8] {
        self.all(number).last().unwrap_or_default()
    }
}

struct Piece<'a> {
    text: &'a str,
    score: f32,
    kind: u64,
}

impl<'a> Piece<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let piece = Message::read(bytes)?;
        let text = str::from_utf8(piece.bytes(1))?;
        if text.len() > MAX_PIECE_BYTES {
            return Err(format!("a piece is over the limit of {MAX_PIECE_BYTES} bytes").into());
        }
        let score = piece.bytes(2).try_into().map_or(0.0, f32::from_le_bytes);
        Ok(Self { text, score, kind: piece.integer(3, NORMAL) })
    }
}

/// With `is_legacy`, a model that puts a space before a text does so after each added token too.
pub fn parse(bytes: &[u8], is_legacy: bool) -> Result<Tokenizer> {
    let file = Message::read(bytes)?;
    let (training, spaces) = (Message::read(file.bytes(2))?, Message::read(file.bytes(3))?);
    let pieces = file.all(1).map(Piece::read).collect::<Result<Vec<_>>>()?;
    let unknown = pieces.iter().find(|piece| piece.kind == UNKNOWN);
    let unknown = unknown.filter(|_| !spaces.0.is_empty()).ok_or(DAMAGED)?;
    if training.integer(3, 1) != BPE_MODEL {
        return Err("only BPE models are read from this file; others need tokenizer.json".into());
    }
    let vocab = (0..).zip(&pieces).map(|(id, piece)| (piece.text.to_owned(), id));
    let model = BPE::builder()
        .vocab_and_merges(vocab.collect::<Vocab>(), merges(&pieces))
        .unk_token(unknown.text.into())
        .fuse_unk(true)
        .byte_fallback(training.integer(35, 0) != 0)
        .build()?;
    let mut parsed = Tokenizer::new(model);

    let mut steps = Vec::from_iter(preparation::character_map(spaces.bytes(2))?);
    if spaces.integer(4, 1) != 0 {
        steps.push(Replace::new(Regex(r"\A +| +\z".into()), "")?.into());
        steps.push(Replace::new(Regex(" {2,}".into()), " ")?.into());
    }
    steps.push(preparation::space_marks()?);
    let adds_space = spaces.integer(3, 1) != 0;
    let mut decoders = vec![ByteFallback::new().into()];
    if adds_space {
        decoders.push(Strip::new(' ', 1, 0).into());
        if is_legacy {
            steps.push(Prepend::new(SPACE_MARK.into()).into());
        } else {
            let first = Metaspace::new('\u{2581}', PrependScheme::First, false);
            parsed.with_pre_tokenizer(Some(first));
        }
    }
    parsed.with_normalizer(Some(Sequence::new(steps)))?;
    parsed.with_decoder(Some(sequence::Sequence::new(decoders)));
    let added =
        pieces.iter().filter(|piece| [UNKNOWN, CONTROL, USER_DEFINED].contains(&piece.kind));
    parsed.add_tokens(added.map(|piece| {
        // Only a normalized token can match spaces.
        AddedToken::from(piece.text, piece.kind != USER_DEFINED)
            .normalized(piece.kind == USER_DEFINED && piece.text.contains(SPACE_MARK))
    }))?;
    Ok(parsed)
}

/// Every way to make a piece from two others, best piece first.
fn merges(pieces: &[Piece]) -> Vec<(String, String)> {
    let mut normal: Vec<_> = pieces.iter().filter(|piece| piece.kind == NORMAL).collect();
    normal.sort_by(|a, b| b.score.total_cmp(&a.score));
    let known: HashSet<_> = normal.iter().map(|piece| piece.text).collect();
    normal
        .iter()
        .flat_map(|piece| piece.text.char_indices().skip(1).map(|(at, _)| piece.text.split_at(at)))
        .filter(|(left, right)| known.contains(left) && known.contains(right))
        .map(|(left, right)| (left.into(), right.into()))
        .collect()
}
