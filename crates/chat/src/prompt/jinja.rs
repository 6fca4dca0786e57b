//! Sets minijinja up to behave like the Jinja environment of transformers.

use std::error::Error as _;

use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};

use super::limits::{self, BoundedOutput};
use super::{PromptError, python_json, python_text, syntax};

const NAME: &str = "template";

/// Marks an error as the template's own `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

/// A template that is ready to run.
pub struct Program {
    pub source: String,
    pub globals: Vec<(String, String)>,
    /// The characters that `tojson` must never escape.
    pub verbatim: Vec<char>,
}

impl Program {
    pub fn check(self) -> Result<(), PromptError> {
        self.compile().map(drop)
    }

    fn compile(self) -> Result<Environment<'static>, PromptError> {
        let Self { source, globals, verbatim } = self;
        let invalid = |error: Error| PromptError::InvalidTemplate(error.to_string());
        let mut environment = Environment::new();
        environment.set_syntax(syntax::config().map_err(invalid)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        python_text::install(&mut environment);
        python_json::install(&mut environment, verbatim);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        // In Python, None cannot be iterated, and strings and maps count as sequences.
        environment
            .add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_test("sequence", |value: &Value| {
            use ValueKind::{Iterable, Map, Seq, String, Undefined};
            matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
        });
        for (name, text) in globals {
            environment.add_global(name, text);
        }
        environment.add_template_owned(NAME, source).map_err(invalid)?;
        Ok(environment)
    }

    pub fn render(self, context: Value, fuel: u64) -> Result<String, PromptError> {
        let mut environment = self.compile()?;
        environment.set_fuel(Some(fuel));
        let mut output = BoundedOutput::default();
        let template = environment.get_template(NAME).map_err(explain)?;
        template.render_captured_to(context, &mut output).map_err(explain)?;
        String::from_utf8(output.0).map_err(|error| PromptError::Render(error.to_string()))
    }
}

fn explain(error: Error) -> PromptError {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(Raised(message)) = causes.find_map(|cause| cause.downcast_ref()) {
        return PromptError::Refused(message.clone());
    }
    PromptError::Render(match error.kind() {
        ErrorKind::OutOfFuel => "it runs for too long or builds too much text".into(),
        ErrorKind::WriteFailure => limits::too_large().to_string(),
        _ => error.to_string(),
    })
}

fn raise_exception(message: Value) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(Raised(message.to_string())))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    jiff::fmt::strtime::format(format, &jiff::Zoned::now())
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, format!("strftime_now: {error}")))
}
