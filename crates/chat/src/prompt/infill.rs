use tokenmill_tokenizer::Tokenizer;

use super::{EncodedPrompt, PromptError};

/// The prompt that asks for the text between `prefix` and `suffix`, or `None` if the model has no
/// tokens for that. Neither text can contain a control token.
pub fn fill_in_the_middle(
    prefix: &str,
    suffix: &str,
    tokenizer: &Tokenizer,
) -> Result<Option<EncodedPrompt>, PromptError> {
    let Some(marks) = tokenizer.infill_tokens() else {
        return Ok(None);
    };
    let opening = [tokenizer.leading_tokens(), &[marks.prefix]].concat();
    let spell = |ids: &[u32]| -> String {
        ids.iter().map(|&id| String::from_utf8_lossy(tokenizer.token_bytes(id))).collect()
    };
    let text =
        spell(&opening) + prefix + &spell(&[marks.suffix]) + suffix + &spell(&[marks.middle]);
    // The prefix starts a text, so SentencePiece puts a space before it. The suffix does not.
    let (prefix, suffix) =
        (tokenizer.encode_trusting(prefix, &[])?, tokenizer.encode_plain(suffix)?);
    let tokens = [opening, prefix, vec![marks.suffix], suffix, vec![marks.middle]].concat();
    Ok(Some(EncodedPrompt { text, tokens }))
}
