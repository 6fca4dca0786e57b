use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use llguidance::Logger;
use llguidance::api::GrammarInit;
use llguidance::earley::Parser;
use tokenmill_sampling::Constraint;
use tokenmill_tokenizer::Tokenizer;

use crate::cache::Cache;
use crate::error::{GrammarError, Result, contain};
use crate::grammar::Grammar;
use crate::limits::{COMPILE_STACK_BYTES, parser_limits};
use crate::matcher::Matcher;
use crate::vocabulary::Vocabulary;
use crate::{schema, shape};

/// Compiles grammars for one model and remembers the recent ones.
pub struct Compiler {
    tokenizer: Arc<Tokenizer>,
    vocab_size: usize,
    vocabulary: OnceLock<Result<Arc<Vocabulary>>>,
    cache: Mutex<Cache<Matcher>>,
}

impl Compiler {
    /// `vocab_size` is the number of the model's logits. The vocabulary is indexed on first use.
    pub fn new(tokenizer: Arc<Tokenizer>, vocab_size: usize) -> Self {
        Self { tokenizer, vocab_size, vocabulary: OnceLock::new(), cache: Mutex::new(Cache::new()) }
    }

    /// Blocks for up to about a second, but holds no lock meanwhile. The constraint's first mask
    /// is already computed.
    pub fn compile(&self, grammar: &Grammar) -> Result<Box<dyn Constraint>> {
        Ok(self.prepare(grammar)?.fork())
    }

    /// Like [`Self::compile`], but gives the shared start, to be cloned if a reply comes to it.
    pub fn prepare(&self, grammar: &Grammar) -> Result<Arc<Matcher>> {
        let key = grammar.cache_key()?;
        let cached = self.cache().get(&key);
        if let Some(matcher) = cached {
            return Ok(matcher);
        }
        let (matcher, bytes) = on_large_stack(|| self.build(grammar))?;
        let matcher = Arc::new(matcher);
        self.cache().insert(key, Arc::clone(&matcher), bytes);
        Ok(matcher)
    }

    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    /// Also estimates the matcher's size in memory.
    fn build(&self, grammar: &Grammar) -> Result<(Matcher, usize)> {
        let index = || contain(|| Vocabulary::new(&self.tokenizer, self.vocab_size).map(Arc::new));
        let vocabulary = self.vocabulary.get_or_init(index).clone()?;
        let rules = GrammarInit::Serialized(grammar.translate(&vocabulary)?)
            .to_cgrammar(
                Some(vocabulary.environment()),
                &mut Logger::new(0, 0),
                parser_limits(),
                vocabulary.slicer().extra_lexemes(),
            )
            .map_err(|error| schema::in_plain_words(GrammarError::invalid(error)))?;
        let rule_bytes = shape::check(&rules)?;
        let parser = Parser::new(vocabulary.environment(), rules, parser_limits(), Arc::default())
            .map_err(GrammarError::invalid)?;
        let matcher = Matcher::new(parser, vocabulary)?;
        let bytes = rule_bytes + matcher.state_bytes();
        Ok((matcher, bytes))
    }

    fn cache(&self) -> MutexGuard<'_, Cache<Matcher>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("grammar".into()).stack_size(COMPILE_STACK_BYTES);
        let thread = builder.spawn_scoped(scope, || contain(work)).map_err(|error| {
            GrammarError::invalid(format_args!("no thread could be started for it: {error}"))
        })?;
        thread.join().map_err(|_| GrammarError::invalid("compiling it failed"))?
    })
}
