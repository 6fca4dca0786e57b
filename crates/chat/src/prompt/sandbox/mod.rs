//! Runs templates that nobody has vetted within bounded memory, stack and time.
//!
//! minijinja's fuel stops loops, but one instruction can still exhaust memory or the stack, which
//! aborts the process. So `instrument` puts a guard on every instruction that could, and the
//! guards keep these rules:
//!
//! - No list or map nests too deeply, is computed lazily from another, or holds anything mutable.
//!   So there are no cycles, and dropping, comparing and printing recurse only so far.
//! - A list may repeat one value many times. Whatever looks inside a value first measures it with
//!   the repeats counted, and pays for the worst that it could do with it.
//! - Memory is either paid for with fuel, or counted until it is freed.

mod budget;
mod calls;
mod complexity;
mod instrument;
mod measure;
mod operators;
mod prices;

use minijinja::machinery::{self, CodeGenerator, Instructions};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use tokenmill_tokenizer::MAX_TEXT_BYTES;

pub use budget::fuel;
pub use complexity::check as check_complexity;

use super::{python_text, syntax};

const NAME: &str = "template";

/// Several times what the deepest template needs in an unoptimised build. Pages that are not
/// reached cost nothing.
const STACK_BYTES: usize = 64 << 20;

/// Checks that `source` compiles.
pub fn check(source: &str) -> Result<(), Error> {
    isolated(|| compile(source).map(drop))
}

pub fn render(
    mut environment: Environment,
    source: &str,
    verbatim: Vec<char>,
    context: Value,
    fuel: u64,
) -> Result<String, Error> {
    environment.set_fuel(Some(fuel));
    environment.set_formatter(|output, state, value| {
        let text = python_text::to_text(value)?;
        budget::spend_memory(state, text.len())?;
        Ok(output.write_str(&text)?)
    });
    environment.add_global(syntax::ONE, 1);
    operators::install(&mut environment);
    calls::install(&mut environment);
    isolated(|| {
        python_text::keep_verbatim(verbatim);
        let (instructions, blocks) = (compile(source)?, Default::default());
        let mut text = String::new();
        let output = &mut machinery::make_string_output(&mut text);
        machinery::eval(&environment, &instructions, context, &blocks, output, AutoEscape::None)?;
        check_size(text.len())?;
        Ok(text)
    })
}

fn compile(source: &str) -> Result<Instructions<'_>, Error> {
    let mut generator = CodeGenerator::new(NAME, source);
    generator.compile_stmt(&machinery::parse(source, NAME, syntax::config()?)?);
    instrument::guard(&generator.finish().0)
}

/// A thread of its own gives a known stack, and turns minijinja's panics into errors.
pub fn isolated<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name(NAME.into()).stack_size(STACK_BYTES);
        let thread = builder.spawn_scoped(scope, work);
        let thread = thread.map_err(|error| refusal(format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or_else(|_| Err(refusal("the template engine cannot handle it")))
    })
}

/// Refuses a text, built or about to be, that is longer than the tokenizer accepts.
pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_TEXT_BYTES {
        return Err(refusal(format!("it builds more than {MAX_TEXT_BYTES} bytes of text")));
    }
    Ok(())
}

fn refusal(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.into())
}
