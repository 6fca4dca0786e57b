//! Sets minijinja up to behave like the Jinja environment of transformers.

use std::error::Error as _;

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value};

use super::{PromptError, markup, python_json, python_text, sandbox};

/// A template decides what its errors say, and they are logged and sent to the client.
const MAX_ERROR_CHARACTERS: usize = 2000;

const MAX_DATE_FORMAT_BYTES: usize = 1000;

/// Marks an error as the template's own `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

/// A template that is ready to run.
pub struct Program {
    pub source: String,
    pub globals: Vec<(String, String)>,
    /// The characters that must never be escaped, in order.
    pub verbatim: Vec<char>,
}

impl Program {
    pub fn check(&self) -> Result<(), PromptError> {
        sandbox::check(&self.source).map_err(|error| PromptError::InvalidTemplate(short(&error)))
    }

    pub fn render(self, context: Value, fuel: u64) -> Result<String, PromptError> {
        let mut environment = Environment::new();
        environment.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
        markup::install(&mut environment);
        python_text::install(&mut environment);
        python_json::install(&mut environment);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        // In Python, None cannot be iterated, and strings and maps count as sequences.
        environment.add_test("iterable", is_collection);
        environment.add_test("sequence", is_collection);
        for (name, text) in self.globals {
            environment.add_global(name, text);
        }
        sandbox::render(environment, &self.source, self.verbatim, context, fuel).map_err(explain)
    }
}

fn is_collection(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
}

fn explain(error: Error) -> PromptError {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(raised) = causes.find_map(|cause| cause.downcast_ref::<Raised>()) {
        return PromptError::Refused(short(raised));
    }
    PromptError::Render(match error.kind() {
        ErrorKind::OutOfFuel => "it runs for too long or builds too much".into(),
        _ => short(&error),
    })
}

fn short(error: &impl ToString) -> String {
    error.to_string().chars().take(MAX_ERROR_CHARACTERS).collect()
}

fn raise_exception(message: &Value) -> Result<Value, Error> {
    let raised = Raised(python_text::to_text(message)?.into());
    Err(Error::from(ErrorKind::InvalidOperation).with_source(raised))
}

fn strftime_now(format: &Value) -> Result<String, Error> {
    let invalid =
        |problem| Error::new(ErrorKind::InvalidOperation, format!("strftime_now: {problem}"));
    let format = format.as_str().filter(|format| format.len() <= MAX_DATE_FORMAT_BYTES);
    let format = format.ok_or_else(|| {
        invalid(format!("expected at most {MAX_DATE_FORMAT_BYTES} bytes of text"))
    })?;
    jiff::fmt::strtime::format(format, &jiff::Zoned::now())
        .map_err(|error| invalid(error.to_string()))
}
