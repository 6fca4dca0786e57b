//! From each form of an item to its tokens, framed and within the limit.

use tokenmill_tokenizer::{Framed, Side, Tokenizer};

use super::error::{Place, PoolError, Problem};
use super::request::{Input, Item, Output, Truncation};
use super::sentences::Markers;
use crate::prompt::{Conversation, Ending};
use crate::reply::{GenerateError, Generator};

/// In one request. Every pair repeats its first text, so the size of a request is no bound.
const MAX_TOKENS: usize = 8 << 20;
const FIRST_READ_BYTES: usize = 32 << 10;
const READ_AHEAD_TOKENS: usize = 1024;

/// An item's tokens, and how many of the first are a sentence-transformers prompt.
type Encoded = (Framed, usize);

pub(super) struct Encoder<'a> {
    pub model: &'a Generator,
    pub output: Output,
    pub add_special: Option<bool>,
    pub truncation: Truncation,
    pub template: Option<&'a str>,
}

impl Encoder<'_> {
    pub fn encode(&self, input: Input) -> Result<Vec<Encoded>, PoolError> {
        let skipped = self.prompt_tokens().map_err(|problem| problem.at(Place::List))?;
        match input {
            Input::Items(items) => gather(items, |item, place| match item {
                Item::Text(text) => {
                    let framed = self.text(&text, None, Markers::Trusted);
                    Ok((framed.map_err(|problem| problem.at(place))?, skipped))
                }
                Item::Tokens(ids) => Ok((self.ids(ids).map_err(|problem| problem.at(place))?, 0)),
                Item::Conversation(conversation) if self.reads_as_text(&conversation) => {
                    Ok((self.contents(conversation).map_err(|problem| problem.at(place))?, skipped))
                }
                Item::Conversation(conversation) => Ok((self.templated(conversation, place)?, 0)),
            }),
            Input::Pairs { first, seconds } => {
                let first = self.tokenize(self.prompt(), &first, Markers::Trusted);
                let first = first.and_then(|ids| self.check_shared(ids.len()).map(|()| ids));
                let first = first.map_err(|problem| problem.at(Place::First))?;
                gather(seconds, |second, place| {
                    Ok((self.pair(&first, &second).map_err(|problem| problem.at(place))?, skipped))
                })
            }
        }
    }

    fn text(&self, first: &str, second: Option<&str>, markers: Markers) -> Result<Framed, Problem> {
        let first = self.tokenize(self.prompt(), first, markers)?;
        let second = second.map(|text| self.tokenize("", text, markers)).transpose()?;
        self.frame(first, second, self.add_special != Some(false))
    }

    fn pair(&self, first: &[u32], second: &str) -> Result<Framed, Problem> {
        let second = self.tokenize("", second, Markers::Trusted)?;
        // A huge first text must not be copied for every pair. This much of it is cut the same way.
        let needed = self.limit().map_or(usize::MAX, |limit| limit.max(second.len() + 1));
        let needed = needed.min(first.len());
        let first = match self.tokenizer().truncation_side() {
            Side::Right => &first[..needed],
            Side::Left => &first[first.len() - needed..],
        };
        self.frame(first.into(), Some(second), self.add_special != Some(false))
    }

    fn ids(&self, ids: Vec<u32>) -> Result<Framed, Problem> {
        let vocab_size = self.model.engine().vocab_size();
        match ids.iter().find(|&&id| id as usize >= vocab_size) {
            Some(&token) => Err(Problem::UnknownToken { token, vocab_size }),
            None => self.reframe(ids),
        }
    }

    /// Messages that ask something of a template are refused when there is none.
    fn reads_as_text(&self, conversation: &Conversation) -> bool {
        self.model.engine().abilities().is_encoder
            && self.template.is_none()
            && self.model.template().is_none()
            && conversation.ending == Ending::Closed
            && conversation.variables.is_empty()
    }

    fn contents(&self, conversation: Conversation) -> Result<Framed, Problem> {
        let contents = conversation.messages.into_iter().filter_map(|message| message.content);
        let mut lines: Vec<_> = contents.collect();
        let is_pair = self.output != Output::Embedding && lines.len() > 1;
        let second = lines.pop_if(|_| is_pair);
        self.text(&lines.join("\n"), second.as_deref(), Markers::Text)
    }

    fn templated(&self, conversation: Conversation, place: Place) -> Result<Framed, PoolError> {
        if conversation.messages.is_empty() {
            return Err(Problem::Empty.at(place));
        }
        let rendered = self.model.render(conversation, self.template)?;
        self.check_size(rendered.text()).map_err(|problem| problem.at(place))?;
        let encoded = rendered.encode(self.tokenizer()).map_err(GenerateError::from)?;
        self.reframe(encoded.tokens).map_err(|problem| problem.at(place))
    }

    /// Ids that may have the tokenizer's special tokens already. A whole frame survives truncation.
    fn reframe(&self, ids: Vec<u32>) -> Result<Framed, Problem> {
        if ids.is_empty() {
            return Err(Problem::Empty);
        }
        let added = self.tokenizer().frame(Vec::new(), None, true, None)?.tokens;
        let (before, after) = added.split_at(self.tokenizer().leading_tokens().len());
        let inner = ids.strip_prefix(before).unwrap_or(&ids);
        let inner = inner.strip_suffix(after).unwrap_or(inner);
        if self.add_special == Some(true) || inner.len() + added.len() == ids.len() {
            self.frame(inner.into(), None, true)
        } else {
            self.frame(ids, None, false)
        }
    }

    fn tokenize(&self, prompt: &str, text: &str, markers: Markers) -> Result<Vec<u32>, Problem> {
        if text.is_empty() {
            return Err(Problem::Empty);
        }
        self.check_size(text)?;
        let encode = |text| self.model.sentences().encode(prompt, text, markers, self.tokenizer());
        // Tokenizing can take 200 times a text's size in memory, so a huge one is read only until
        // it is far too long. A cut there does not change the tokens that are kept.
        let context = self.model.engine().context();
        let sizes = std::iter::successors(Some(FIRST_READ_BYTES), |size| Some(size * 4));
        for size in sizes.take_while(|&size| 2 * size < text.len()) {
            let ids = encode(kept_part(text, size, self.tokenizer().truncation_side()))?;
            if ids.len() > context + READ_AHEAD_TOKENS {
                return self.check_at_least(context + 1).map(|()| ids);
            }
        }
        Ok(encode(text)?)
    }

    fn frame(
        &self,
        first: Vec<u32>,
        second: Option<Vec<u32>>,
        add_special: bool,
    ) -> Result<Framed, Problem> {
        let framed = self.tokenizer().frame(first, second, add_special, self.limit())?;
        if framed.tokens.is_empty() {
            return Err(Problem::Empty);
        }
        self.check_length(framed.tokens.len(), true)?;
        Ok(framed)
    }

    fn prompt(&self) -> &str {
        self.model.sentences().prompt().unwrap_or_default()
    }

    /// As sentence-transformers counts them: the prompt alone, with the special tokens before it.
    fn prompt_tokens(&self) -> Result<usize, Problem> {
        let (sentences, tokenizer) = (self.model.sentences(), self.tokenizer());
        let Some(prompt) = sentences.prompt() else { return Ok(0) };
        let leading =
            if self.add_special == Some(false) { &[] } else { tokenizer.leading_tokens() };
        Ok(leading.len() + sentences.encode(prompt, "", Markers::Trusted, tokenizer)?.len())
    }

    fn limit(&self) -> Option<usize> {
        match self.truncation {
            Truncation::Refuse => None,
            Truncation::ToContext => Some(self.model.engine().context()),
            Truncation::To(limit) => Some(limit),
        }
    }

    /// Spares the time and memory of tokenizing megabytes that cannot fit.
    fn check_size(&self, text: &str) -> Result<(), Problem> {
        self.check_at_least(self.tokenizer().min_tokens(text))
    }

    fn check_at_least(&self, tokens: usize) -> Result<(), Problem> {
        self.check_length(tokens.min(self.limit().unwrap_or(usize::MAX)), false)
    }

    /// A first text that no second one could fit beside is the one to blame.
    fn check_shared(&self, tokens: usize) -> Result<(), Problem> {
        if self.limit().is_some() { Ok(()) } else { self.check_length(tokens, true) }
    }

    fn check_length(&self, tokens: usize, is_exact: bool) -> Result<(), Problem> {
        let context = self.model.engine().context();
        if tokens > context { Err(Problem::TooLong { tokens, is_exact, context }) } else { Ok(()) }
    }

    fn tokenizer(&self) -> &Tokenizer {
        self.model.tokenizer()
    }
}

/// At most `bytes` of `text`, from the end that truncation keeps.
fn kept_part(text: &str, bytes: usize, side: Side) -> &str {
    let is_boundary = |&at: &usize| text.is_char_boundary(at);
    if side == Side::Right {
        return &text[..(0..=bytes).rfind(is_boundary).unwrap_or(0)];
    }
    // Tokens are counted off from the start of a run of letters, digits or spaces, so none is split.
    let tail = &text[(text.len() - bytes..).find(is_boundary).unwrap_or(text.len())..];
    let word = tail.trim_start_matches(|character: char| !character.is_alphanumeric());
    word.trim_start_matches(char::is_alphanumeric)
}

fn gather<T>(
    items: Vec<T>,
    encode: impl Fn(T, Place) -> Result<Encoded, PoolError>,
) -> Result<Vec<Encoded>, PoolError> {
    let mut total = 0;
    let encoded = items.into_iter().enumerate().map(|(index, item)| {
        let (framed, skipped) = encode(item, Place::Item(index))?;
        total += framed.tokens.len();
        if total > MAX_TOKENS {
            return Err(Problem::TooManyTokens { limit: MAX_TOKENS }.at(Place::List));
        }
        // Truncation may have left only the prompt, and something must be pooled.
        let skipped = skipped.min(framed.tokens.len() - 1);
        Ok((framed, skipped))
    });
    encoded.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_splits_no_character_and_a_tail_no_run() {
        assert_eq!(kept_part("a水車", 5, Side::Right), "a水");
        for (text, tail) in
            [("水車水。車", "。車"), ("1234567890 12", " 12"), ("          a b", " b")]
        {
            assert_eq!(kept_part(text, 10, Side::Left), tail);
        }
        assert_eq!(kept_part("123456", 4, Side::Left), "");
    }
}
