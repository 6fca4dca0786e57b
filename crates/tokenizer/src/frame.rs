//! The special tokens around a text or a pair of texts, and truncation that keeps them.

use crate::error::{Result, TokenizerError};

/// The end of a text that truncation removes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    Left,
    #[default]
    Right,
}

/// A model's whole input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Framed {
    pub tokens: Vec<u32>,
    /// The position from which tokens have type 1, if any do.
    pub second_segment: Option<usize>,
}

/// The ids that stand before, between and after the texts.
#[derive(Default)]
pub struct Layout {
    pub before: Vec<u32>,
    pub between: Vec<u32>,
    pub after: Vec<u32>,
    /// How many of `between` have type 0, if the second text has type 1.
    pub second_type_after: Option<usize>,
}

pub struct Framing {
    pub single: Layout,
    /// `None` if the files lay out a pair in a way that a `Layout` cannot express.
    pub pair: Option<Layout>,
    pub side: Side,
}

impl Framing {
    pub fn frame(
        &self,
        mut first: Vec<u32>,
        second: Option<Vec<u32>>,
        add_special: bool,
        limit: Option<usize>,
    ) -> Result<Framed> {
        let layout = match second {
            None => &self.single,
            Some(_) => self.pair.as_ref().ok_or(TokenizerError::NoPairLayout)?,
        };
        let mut second = second.unwrap_or_default();
        let [before, between, after] = [&layout.before, &layout.between, &layout.after]
            .map(|ids| if add_special { ids.as_slice() } else { &[] });
        let special = before.len() + between.len() + after.len();
        if let Some(limit) = limit.filter(|&limit| special + first.len() + second.len() > limit) {
            if limit <= special {
                return Err(TokenizerError::NoRoom { limit, special });
            }
            // The longer text gives way first, and keeps the odd token.
            let room = limit - special;
            let (shorter, longer) = if first.len() > second.len() {
                (&mut second, &mut first)
            } else {
                (&mut first, &mut second)
            };
            self.side.truncate(shorter, room / 2);
            self.side.truncate(longer, room - shorter.len());
        }
        let tokens = [before, &first, between, &second, after].concat();
        let second_segment = layout
            .second_type_after
            .map(|count| before.len() + first.len() + count.min(between.len()))
            .filter(|&position| position < tokens.len());
        Ok(Framed { tokens, second_segment })
    }
}

impl Side {
    fn truncate(self, ids: &mut Vec<u32>, kept: usize) {
        match self {
            Self::Left => drop(ids.drain(..ids.len().saturating_sub(kept))),
            Self::Right => ids.truncate(kept),
        }
    }
}
