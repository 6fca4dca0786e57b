use std::ops::Range;

use tokenmill_formats::{Checkpoint, Folder, Metadata};

use crate::error::{Result, TokenizerError, catch_panic};
use crate::frame::{Framed, Framing, Side};
use crate::infill::{self, InfillTokens};
use crate::length_bound::LengthBound;
use crate::pipeline::{Pipeline, Position, Steps};
use crate::spelling::Spelling;
use crate::{export, folder, gguf, json};

/// The longest text that is tokenized: about two million tokens of prose.
pub const MAX_TEXT_BYTES: usize = 8 << 20;

/// Sixteen times the largest vocabularies in use.
pub(crate) const MAX_VOCABULARY: usize = 1 << 22;

/// A tokenizer as a model's files describe it.
pub(crate) struct Description {
    pub steps: Steps,
    /// The text of each id, as the vocabulary spells it.
    pub tokens: Vec<String>,
    pub spelling: Spelling,
    pub strips_leading_space: bool,
    pub framing: Framing,
    /// Tokens by their role, under the names that templates use, such as `bos_token`.
    pub named: Vec<(String, u32)>,
    pub end_tokens: Vec<u32>,
    pub infill: Option<InfillTokens>,
}

/// A model's tokenizer.
pub struct Tokenizer {
    pipeline: Pipeline,
    token_bytes: Vec<Vec<u8>>,
    markers: Vec<String>,
    length_bound: LengthBound,
    strips_leading_space: bool,
    framing: Framing,
    named: Vec<(String, u32)>,
    end_tokens: Vec<u32>,
    infill: Option<InfillTokens>,
}

impl Tokenizer {
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        Self::new(match checkpoint {
            Checkpoint::Gguf(file) => gguf::describe(file.metadata())?,
            Checkpoint::Folder(files) => folder::describe(files)?,
        })
    }

    /// A folder's tokenizer, and its vocabulary under the keys that GGUF has for one.
    pub fn with_metadata(folder: &Folder) -> Result<(Self, Metadata)> {
        let description = folder::describe(folder)?;
        let metadata = export::metadata(&description);
        Ok((Self::new(description)?, metadata))
    }

    /// Reads a `tokenizer.json` alone, which names no BOS, EOS or end tokens.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::new(json::describe(json::parse(json)?)?)
    }

    fn new(mut description: Description) -> Result<Self> {
        infill::complete(&mut description);
        let Description { steps, tokens, spelling, named, mut end_tokens, .. } = description;
        let mut token_bytes: Vec<_> = tokens.iter().map(|token| spelling.bytes(token)).collect();
        let mut markers = Vec::new();
        for (id, token) in &steps.added {
            // Added tokens are plain text, except where the spelling says where spaces go.
            if token.special || matches!(spelling, Spelling::ByteLevel | Spelling::Plain) {
                token_bytes[*id as usize] = token.content.clone().into();
            }
            if token.special && !token.content.is_empty() {
                markers.push(token.content.clone());
            }
        }
        end_tokens.extend(find_named(&named, "eos_token"));
        end_tokens.sort_unstable();
        end_tokens.dedup();
        Ok(Self {
            length_bound: LengthBound::new(&steps, spelling, &token_bytes),
            pipeline: catch_panic(|| Pipeline::new(steps))
                .map_err(|error| TokenizerError::invalid("added tokens", error))?,
            token_bytes,
            markers,
            strips_leading_space: description.strips_leading_space,
            framing: description.framing,
            named,
            end_tokens,
            infill: description.infill,
        })
    }

    /// Tokenizes a raw prompt, in which the text of a control token becomes its id. With
    /// `add_special` it gets the tokenizer's own BOS and EOS, unless it has them already.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        let mut ids = self.run(text, Position::Start, |_| true)?;
        if add_special {
            let (prefix, suffix) = (&self.framing.single.before, &self.framing.single.after);
            let lacks_prefix = !ids.starts_with(prefix);
            if !ids.ends_with(suffix) {
                ids.extend(suffix);
            }
            if lacks_prefix {
                ids.splice(..0, prefix.iter().copied());
            }
        }
        Ok(ids)
    }

    /// Tokenizes `text` as one string and adds nothing. The text of a control token becomes its
    /// id only inside one of the `trusted` byte ranges, which must be in order and not overlap.
    /// Anywhere else it is ordinary text.
    pub fn encode_trusting(&self, text: &str, trusted: &[Range<usize>]) -> Result<Vec<u32>> {
        self.run(text, Position::Start, |found| {
            let candidate = trusted.partition_point(|range| range.end < found.end);
            trusted.get(candidate).is_some_and(|range| range.start <= found.start)
        })
    }

    /// Tokenizes `text` and adds nothing. The text of a control token becomes its id only if
    /// `allows` accepts that text.
    pub fn encode_allowing(&self, text: &str, allows: impl Fn(&str) -> bool) -> Result<Vec<u32>> {
        self.run(text, Position::Start, |found| text.get(found).is_some_and(&allows))
    }

    /// Tokenizes a piece from the middle of a text, such as a word to ban: it gets no BOS and no
    /// leading space, and the text of a control token is ordinary text.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        self.run(text, Position::Middle, |_| false)
    }

    /// Lays out one text or a pair, encoded without special tokens, as the model expects it. With
    /// a `limit` it truncates as transformers does: special tokens count and stay, and the longer
    /// text of a pair is cut first.
    pub fn frame(
        &self,
        first: Vec<u32>,
        second: Option<Vec<u32>>,
        add_special: bool,
        limit: Option<usize>,
    ) -> Result<Framed> {
        self.framing.frame(first, second, add_special, limit)
    }

    pub fn truncation_side(&self) -> Side {
        self.framing.side
    }

    /// The text of `ids` from its very start, without control tokens or unknown ids. Bytes that
    /// form no character become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        let shown = ids.iter().filter(|&&id| !self.is_control(id));
        let bytes: Vec<u8> = shown.flat_map(|&id| self.token_bytes(id)).copied().collect();
        let stripped = bytes.strip_prefix(b" ").filter(|_| self.strips_leading_space);
        String::from_utf8_lossy(stripped.unwrap_or(&bytes)).into_owned()
    }

    fn run(
        &self,
        text: &str,
        position: Position,
        trusted: impl Fn(Range<usize>) -> bool,
    ) -> Result<Vec<u32>> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(TokenizerError::TextTooLong { bytes: text.len() });
        }
        catch_panic(|| self.pipeline.encode(text, position, trusted))
            .map_err(|error| TokenizerError::Encode(error.to_string()))
    }

    /// A number of tokens that `text` has at least. It takes one pass over the bytes, so a prompt
    /// that cannot fit can be refused without tokenizing it.
    pub fn min_tokens(&self, text: &str) -> usize {
        self.length_bound.min_tokens(text)
    }

    /// The token's bytes, which need not be whole characters. A control token gives its text and
    /// an unknown id gives nothing.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        self.token_bytes.get(id as usize).map_or(&[], Vec::as_slice)
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.pipeline.is_control(id)
    }

    /// The text of every control token.
    pub fn control_markers(&self) -> &[String] {
        &self.markers
    }

    /// The highest id plus one. A model's embedding may have more rows.
    pub fn vocab_size(&self) -> usize {
        self.token_bytes.len()
    }

    pub fn bos(&self) -> Option<u32> {
        find_named(&self.named, "bos_token")
    }

    pub fn eos(&self) -> Option<u32> {
        find_named(&self.named, "eos_token")
    }

    /// The tokens that have a role, under the names that templates use, such as `bos_token`.
    pub fn named_tokens(&self) -> impl Iterator<Item = (&str, u32)> {
        self.named.iter().map(|(name, id)| (name.as_str(), *id))
    }

    /// The ids that [`encode`](Self::encode) puts before a raw prompt: BOS, or nothing.
    pub fn leading_tokens(&self) -> &[u32] {
        &self.framing.single.before
    }

    /// The tokens for filling in the middle of a text, if the model has them.
    pub fn infill_tokens(&self) -> Option<InfillTokens> {
        self.infill
    }

    /// Every id that ends a reply.
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// Whether decoding a text from its very start drops one leading space, as in SentencePiece.
    pub fn strips_leading_space(&self) -> bool {
        self.strips_leading_space
    }
}

fn find_named(named: &[(String, u32)], wanted: &str) -> Option<u32> {
    named.iter().find(|(name, _)| name == wanted).map(|(_, id)| *id)
}
