//! The constructors of the stages that read the tokens' text: grammars, DRY and infill.

use std::ffi::c_char;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokenmill_grammar::{Grammar, GrammarError, GrammarStage, Triggers};
use tokenmill_sampling::stages::{Breakers, Dry, Infill, Spellings};

use super::builtin::{Builtin, Role};
use super::llama_sampler;
use super::stages::make;
use crate::boundary::{object, slice, text};
use crate::vocab::{llama_token, llama_vocab};

unsafe fn texts<'a>(items: *const *const c_char, count: usize, name: &str) -> Result<Vec<&'a str>> {
    let item_name = format!("an item of {name}");
    // SAFETY: the caller passes `count` strings.
    unsafe { slice(items, count, name)?.iter().map(|&item| text(item, &item_name)).collect() }
}

unsafe fn grammar(
    vocab: *const llama_vocab,
    source: *const c_char,
    root: *const c_char,
    triggers: Option<Triggers>,
) -> Result<Builtin> {
    // SAFETY: the caller passes null or a live vocabulary, and strings that end in a zero.
    let (vocab, grammar) = unsafe {
        let vocab = object(vocab, "vocab")?;
        if source.is_null() || *source == 0 {
            return Ok(Builtin::off(c"grammar"));
        }
        let (source, root) = (text(source, "grammar_str")?, text(root, "grammar_root")?);
        (vocab, Grammar::Gbnf { source: source.into(), root: root.into() })
    };
    let stage = GrammarStage::new(&vocab.grammars, &grammar, triggers)?;
    Ok(Builtin::new(c"grammar", Role::Late, stage))
}

unsafe fn triggers(
    read: fn(&[&str], &[u32]) -> Result<Triggers, GrammarError>,
    (strings, string_count): (*const *const c_char, usize),
    (tokens, token_count): (*const llama_token, usize),
) -> Result<Option<Triggers>> {
    // SAFETY: the caller's arrays have these lengths.
    let (strings, tokens) = unsafe {
        (
            texts(strings, string_count, "the triggers")?,
            slice(tokens, token_count, "trigger_tokens")?,
        )
    };
    let tokens: Result<Vec<u32>, _> = tokens.iter().map(|&token| token.try_into()).collect();
    Ok(Some(read(&strings, &tokens.ok().context("a trigger token is negative")?)?))
}

/// Masks the tokens that a GBNF grammar rules out. An empty one is off, and a bad one gives null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_init_grammar(
    vocab: *const llama_vocab,
    grammar_str: *const c_char,
    grammar_root: *const c_char,
) -> *mut llama_sampler {
    // SAFETY: the crate's contract.
    make("llama_sampler_init_grammar", &[], || unsafe {
        grammar(vocab, grammar_str, grammar_root, None)
    })
}

/// A grammar whose text starts at the first of the words or tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_init_grammar_lazy(
    vocab: *const llama_vocab,
    grammar_str: *const c_char,
    grammar_root: *const c_char,
    trigger_words: *const *const c_char,
    num_trigger_words: usize,
    trigger_tokens: *const llama_token,
    num_trigger_tokens: usize,
) -> *mut llama_sampler {
    let (words, tokens) =
        ((trigger_words, num_trigger_words), (trigger_tokens, num_trigger_tokens));
    // SAFETY: the crate's contract.
    make("llama_sampler_init_grammar_lazy", &[], || unsafe {
        grammar(vocab, grammar_str, grammar_root, triggers(Triggers::words, words, tokens)?)
    })
}

/// A grammar whose text starts at one of the tokens, or at a pattern's first group. No look-around.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_init_grammar_lazy_patterns(
    vocab: *const llama_vocab,
    grammar_str: *const c_char,
    grammar_root: *const c_char,
    trigger_patterns: *const *const c_char,
    num_trigger_patterns: usize,
    trigger_tokens: *const llama_token,
    num_trigger_tokens: usize,
) -> *mut llama_sampler {
    let patterns = (trigger_patterns, num_trigger_patterns);
    let tokens = (trigger_tokens, num_trigger_tokens);
    // SAFETY: the crate's contract.
    make("llama_sampler_init_grammar_lazy_patterns", &[], || unsafe {
        grammar(vocab, grammar_str, grammar_root, triggers(Triggers::patterns, patterns, tokens)?)
    })
}

/// Penalises tokens that would lengthen a repeat within the last `dry_penalty_last_n` tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_init_dry(
    vocab: *const llama_vocab,
    dry_multiplier: f32,
    dry_base: f32,
    dry_allowed_length: i32,
    dry_penalty_last_n: i32,
    seq_breakers: *const *const c_char,
    num_breakers: usize,
) -> *mut llama_sampler {
    let numbers = [("dry_multiplier", dry_multiplier), ("dry_base", dry_base)];
    make("llama_sampler_init_dry", &numbers, || {
        if dry_multiplier == 0.0 || dry_base < 1.0 || dry_penalty_last_n <= 0 {
            return Ok(Builtin::off(c"?dry"));
        }
        ensure!(dry_allowed_length >= 0, "dry_allowed_length is negative");
        // SAFETY: the crate's contract.
        let (vocab, texts) = unsafe {
            (object(vocab, "vocab")?, texts(seq_breakers, num_breakers, "seq_breakers")?)
        };
        let tokenize = |text: &[u8]| {
            let tokens = vocab.tokenize(text, false, false).unwrap_or_default();
            tokens.into_iter().map(i32::cast_unsigned).collect()
        };
        let mut breakers = Breakers::default();
        for text in texts {
            let spellings = (0..vocab.size() as llama_token).map(|token| vocab.piece(token, true));
            breakers.add(text.as_bytes(), spellings, tokenize);
        }
        let (allowed, window) = (dry_allowed_length as usize, dry_penalty_last_n as usize);
        let stage = Dry::new(dry_multiplier, dry_base, allowed, window, breakers);
        Ok(Builtin::new(c"dry", Role::Late, stage))
    })
}

impl Spellings for llama_vocab {
    fn text(&self, token: u32) -> &[u8] {
        self.piece(token.cast_signed(), false)
    }

    fn is_end(&self, token: u32) -> bool {
        self.is_eog(token.cast_signed())
    }
}

/// For filling in code, after top-k or top-p: leaves only end tokens unless some text is likely.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_init_infill(
    vocab: *const llama_vocab,
) -> *mut llama_sampler {
    make("llama_sampler_init_infill", &[], || {
        // SAFETY: the crate's contract.
        let vocab = unsafe { object(vocab, "vocab") }?;
        let end_token = u32::try_from(vocab.eot()).or(u32::try_from(vocab.eos())).ok();
        let end_token = end_token.context("the model has no token that ends a text")?;
        let stage = Infill { spellings: Arc::new(vocab.clone()), end_token };
        Ok(Builtin::new(c"infill", Role::Late, stage))
    })
}
