use std::sync::Arc;
use std::time::{Duration, Instant};

use llguidance::earley::Parser;
use llguidance::toktrie::{INVALID_TOKEN, Recognizer, SimpleVob, TokTrie};
use tokenmill_sampling::Constraint;

use crate::error::{GrammarError, Result, contain, summary};
use crate::vocabulary::Vocabulary;

/// More than one step can verify.
const MAX_FORCED_BYTES: usize = 128;

/// llguidance's counters miss the cubic cost of an ambiguous grammar, so time is a last resort. A
/// reply fails once its masks have overrun their allowance by a total that no stall explains.
const MASK_ALLOWANCE: Duration = Duration::from_millis(50);
const MAX_OVERRUN: Duration = Duration::from_secs(2);

/// The lexer keeps every state that it meets. A string with a `maxLength` adds some for each byte.
const BASE_LEXER_BYTES: usize = 48 << 20;
const LEXER_BYTES_PER_TEXT_BYTE: usize = 4 << 10;

/// One reply's place in a grammar.
pub struct Matcher {
    parser: Parser,
    vocabulary: Arc<Vocabulary>,
    mask: Option<SimpleVob>,
    ended: bool,
    /// The parser's state means nothing after an error.
    failure: Option<GrammarError>,
    overrun: Duration,
}

impl Matcher {
    pub(crate) fn new(parser: Parser, vocabulary: Arc<Vocabulary>) -> Result<Self> {
        let overrun = Duration::ZERO;
        let mut matcher =
            Self { parser, vocabulary, mask: None, ended: false, failure: None, overrun };
        matcher.mask = Some(matcher.compute_mask()?);
        Ok(matcher)
    }

    /// Whether the text so far is a whole one.
    pub fn is_accepting(&mut self) -> bool {
        self.failure.is_none() && self.parser.is_accepting()
    }

    /// Whether `bytes` may come next, whatever tokens spell them.
    pub fn fits(&mut self, bytes: &[u8]) -> bool {
        let walk = |matcher: &mut Self| {
            Ok(matcher.parser.with_recognizer(|recognizer| {
                recognizer.trie_started("fits");
                let taken =
                    bytes.iter().take_while(|&&byte| recognizer.try_push_byte(byte)).count();
                recognizer.pop_bytes(taken);
                recognizer.trie_finished();
                taken == bytes.len()
            }))
        };
        self.guarded(walk).unwrap_or(false)
    }

    /// Takes in text that is only a part of a token.
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), String> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.mask = None;
        self.guarded(|it| {
            it.parser.apply_token(bytes, INVALID_TOKEN).map(drop).map_err(too_complex)
        })
    }

    pub(crate) fn state_bytes(&self) -> usize {
        // The parser keeps a second copy of the lexer's expressions, and of the mask.
        2 * (self.parser.lexer_stats().num_bytes + self.vocabulary.trie().vocab_size() / 8)
    }

    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T, String> {
        let result = match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => contain(|| work(self)),
        };
        result.map_err(|failure| {
            self.mask = None;
            self.failure.insert(failure).to_string()
        })
    }

    fn compute_mask(&mut self) -> Result<SimpleVob> {
        let began = Instant::now();
        let mut mask = if self.ended {
            self.vocabulary.trie().alloc_token_set()
        } else {
            self.parser.compute_bias(self.vocabulary.slicer(), &[])
        };
        if self.parser.is_accepting() {
            self.vocabulary.end_tokens().iter().for_each(|&token| mask.allow_token(token));
        }
        if let Some(error) = self.parser.get_error() {
            return Err(too_complex(error.message()));
        }
        let room = BASE_LEXER_BYTES + LEXER_BYTES_PER_TEXT_BYTE * self.parser.get_bytes().len();
        if self.parser.lexer_stats().num_bytes > room {
            return Err(too_complex("its states take too much memory"));
        }
        self.overrun = (self.overrun + began.elapsed()).saturating_sub(MASK_ALLOWANCE);
        if self.overrun > MAX_OVERRUN {
            return Err(too_complex("its masks take too long"));
        }
        if mask.is_zero() {
            return Err(GrammarError::invalid("no token of this model can continue the text"));
        }
        Ok(mask)
    }

    fn advance(&mut self, token: u32) -> Result<()> {
        self.mask = None;
        if self.vocabulary.end_tokens().contains(&token) && self.parser.is_accepting() {
            self.ended = true;
            return Ok(());
        }
        let trie = self.vocabulary.trie();
        let bytes = match trie.token(token) {
            [] => &trie.decode_as_special(token),
            text => text,
        };
        self.parser.apply_token(bytes, token).map(drop).map_err(too_complex)
    }

    /// Walks ahead and then back. llguidance's own way has no bound on the length, and afterwards
    /// leaves control tokens out of the mask.
    fn forced_tokens(&mut self) -> Result<Vec<u32>> {
        let start = self.parser.get_bytes().len();
        while self.parser.get_bytes().len() < start + MAX_FORCED_BYTES {
            let Some(byte) = self.only_next_byte() else { break };
            if self.parser.is_accepting()
                || self.parser.apply_token(&[byte], INVALID_TOKEN).is_err()
            {
                break;
            }
        }
        let text = &self.parser.get_bytes()[start..];
        let length = text.len();
        if length == 0 {
            return Ok(Vec::new());
        }
        let mut tokens = self.vocabulary.tokenize(text);
        let trie = self.vocabulary.trie();
        // The model would rather write a longer token that runs on past the forced text.
        if let Some(&last) = tokens.last()
            && tokens.iter().map(|&token| trie.token(token).len()).sum::<usize>() == length
            && self.parser.with_recognizer(|next| trie.has_valid_extensions(next, trie.token(last)))
        {
            tokens.pop();
        }
        self.parser.rollback(length).map_err(GrammarError::invalid)?;
        Ok(tokens)
    }

    fn only_next_byte(&mut self) -> Option<u8> {
        self.parser.with_recognizer(|recognizer| {
            recognizer.trie_started("forced");
            let mut possible = (0..=u8::MAX).filter(|&byte| {
                let fits = recognizer.try_push_byte(byte);
                recognizer.pop_bytes(usize::from(fits));
                fits
            });
            let (first, second) = (possible.next(), possible.next());
            recognizer.trie_finished();
            first.filter(|&byte| second.is_none() && byte != TokTrie::SPECIAL_TOKEN_MARKER)
        })
    }
}

fn too_complex(cause: impl std::fmt::Display) -> GrammarError {
    GrammarError::Invalid(format!("it is too complex or ambiguous ({})", summary(cause)))
}

impl Constraint for Matcher {
    fn allowed(&mut self) -> Result<&[u32], String> {
        let mask = match self.mask.take() {
            Some(mask) => mask,
            None => self.guarded(Self::compute_mask)?,
        };
        Ok(self.mask.insert(mask).as_slice())
    }

    fn accept(&mut self, token: u32) -> Result<(), String> {
        let word = self.allowed()?.get(token as usize / 32).copied().unwrap_or(0);
        if word >> (token % 32) & 1 == 0 {
            return Err(format!("the grammar does not allow token {token} here"));
        }
        self.guarded(|matcher| matcher.advance(token))
    }

    fn forced(&mut self) -> Vec<u32> {
        // An error is kept, and the next mask reports it.
        self.guarded(Self::forced_tokens).unwrap_or_default()
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

impl Clone for Matcher {
    fn clone(&self) -> Self {
        // A panic poisons the lexer's lock, and a failed matcher never touches its parser again.
        let parser =
            if self.failure.is_some() { self.parser.clone() } else { self.parser.deep_clone() };
        Self {
            parser,
            vocabulary: Arc::clone(&self.vocabulary),
            mask: self.mask.clone(),
            failure: self.failure.clone(),
            ..*self
        }
    }
}
