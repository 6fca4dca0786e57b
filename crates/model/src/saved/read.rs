//! Checking a saved state whole, before any of it is used.

use tokenmill_backend::{MAX_REVOCABLE, PAGE_TOKENS};

use super::{MAGIC, Run, Scope, StateError, VERSION};
use crate::{Context, PageKind};

/// A sound state of one context's model and setup.
pub struct Saved<'a> {
    /// The bytes that it takes.
    pub len: usize,
    pub scope: Scope,
    pub tokens: Vec<i32>,
    pub sequences: Vec<SavedSequence<'a>>,
}

pub struct SavedSequence<'a> {
    pub label: i32,
    /// They never descend, and none is negative.
    pub positions: Vec<i32>,
    pub(super) revocable: usize,
    pub(super) runs: [Run; 2],
    pub(super) layers: Vec<&'a [u8]>,
}

impl Saved<'_> {
    pub const HEADER_BYTES: usize = 28;

    /// The length of the state that starts with these bytes.
    pub fn stated_len(header: &[u8]) -> Result<usize, StateError> {
        if header.iter().zip(MAGIC).any(|(byte, magic)| byte != magic) {
            return Err(StateError::Foreign);
        }
        let mut header =
            Reader(header.get(MAGIC.len()..Self::HEADER_BYTES).ok_or(StateError::Short)?);
        let version = u32::from_le_bytes(header.array()?);
        if version != VERSION {
            return Err(StateError::Version(version));
        }
        let len = u64::from_le_bytes(header.array()?);
        sound(!len == u64::from_le_bytes(header.array()?))?;
        sound(len >= (Self::HEADER_BYTES + blake3::OUT_LEN) as u64)?;
        usize::try_from(len).or(Err(StateError::Damaged))
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], StateError> {
        self.0.split_off(..len).ok_or(StateError::Damaged)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], StateError> {
        self.bytes(N)?.try_into().or(Err(StateError::Damaged))
    }

    fn number(&mut self) -> Result<usize, StateError> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    fn list(&mut self) -> Result<Vec<i32>, StateError> {
        let len = self.number()?.saturating_mul(size_of::<i32>());
        Ok(self.bytes(len)?.as_chunks().0.iter().map(|&item| i32::from_le_bytes(item)).collect())
    }

    fn run(&mut self) -> Result<Run, StateError> {
        Ok(Run { first: self.number()?, own: self.number()?, parent: self.number()? })
    }
}

fn sound(condition: bool) -> Result<(), StateError> {
    if condition { Ok(()) } else { Err(StateError::Damaged) }
}

impl Context {
    /// Reads the state at the start of `bytes`. `model` is this one's [`super::model_identity`].
    pub fn open_saved<'a>(
        &mut self,
        bytes: &'a [u8],
        model: &[u8; 32],
    ) -> Result<Saved<'a>, StateError> {
        let len = Saved::stated_len(bytes)?;
        let bytes = bytes.get(..len).ok_or(StateError::Short)?;
        let (body, checksum) = bytes.split_at(len - blake3::OUT_LEN);
        sound(blake3::hash(body) == *checksum)?;
        let mut reader = Reader(&body[Saved::HEADER_BYTES..]);
        if reader.array()? != *model {
            return Err(StateError::OtherModel);
        }
        if reader.list()? != self.setup() {
            return Err(StateError::OtherSetup);
        }
        let scopes = [Scope::Context, Scope::Sequence, Scope::Partial];
        let scope = *scopes.get(reader.number()?).ok_or(StateError::Damaged)?;
        let mut saved = Saved { len, scope, tokens: reader.list()?, sequences: Vec::new() };
        for _ in 0..reader.number()? {
            let sequence = self.read_sequence(&mut reader, &saved)?;
            saved.sequences.push(sequence);
        }
        sound(reader.0.is_empty() && (scope == Scope::Context || saved.sequences.len() == 1))?;
        Ok(saved)
    }

    fn read_sequence<'a>(
        &mut self,
        reader: &mut Reader<'a>,
        so_far: &Saved,
    ) -> Result<SavedSequence<'a>, StateError> {
        let (label, positions) = (i32::from_le_bytes(reader.array()?), reader.list()?);
        let (revocable, runs) = (reader.number()?, [reader.run()?, reader.run()?]);
        let (layout, len) = (self.memory().layout(), positions.len());
        sound(so_far.sequences.iter().all(|earlier| earlier.label != label))?;
        sound(positions.is_sorted() && positions.first().is_none_or(|&first| first >= 0))?;
        sound(revocable <= MAX_REVOCABLE.min(len))?;
        for (kind, Run { first, own, parent }) in PageKind::ALL.into_iter().zip(runs) {
            let is_whole = |slot| slot % PAGE_TOKENS == 0;
            sound(first <= own && own <= len && (is_whole(own) || own == len))?;
            sound(match kind {
                PageKind::Full => first == if so_far.scope == Scope::Partial { len } else { 0 },
                _ if !layout.has(kind) => first == len,
                _ => is_whole(first) && first / PAGE_TOKENS <= layout.first_window_page(len),
            })?;
            let has_them = |it: &SavedSequence| {
                it.runs[kind as usize].first <= first && own <= it.positions.len()
            };
            sound(first == own || so_far.sequences.get(parent).is_some_and(has_them))?;
        }
        let layers = self.layers().iter().map(|layer| {
            reader.bytes(match layer.kind() {
                _ if len == 0 => 0,
                PageKind::State => layer.saved_bytes(self.cache_type, revocable),
                kind => layer.saved_bytes(self.cache_type, len - runs[kind as usize].own),
            })
        });
        let layers = layers.collect::<Result<_, _>>()?;
        Ok(SavedSequence { label, positions, revocable, runs, layers })
    }
}
