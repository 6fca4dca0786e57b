//! A Lark grammar as it is being written.

use std::collections::HashMap;

use tokenmill_grammar::{Grammar, quote};

use crate::Syntax;

#[derive(Default)]
pub struct Rules {
    source: String,
    count: usize,
    names: HashMap<String, String>,
}

impl Rules {
    /// A name for a rule that is defined later.
    pub fn reserve(&mut self) -> String {
        self.count += 1;
        format!("r{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        self.source.extend([name, ": ", body, "\n"]);
    }

    pub fn rule(&mut self, body: &str) -> String {
        self.named(body, |name| name)
    }

    /// The lexer takes the longest terminal that it can and never backs up, so what must be read
    /// in one piece is a terminal.
    pub fn terminal(&mut self, body: &str) -> String {
        self.named(body, |name| name.to_uppercase())
    }

    /// A terminal that ends at its first match.
    pub fn lazy(&mut self, body: &str) -> String {
        let (terminal, name) = (self.terminal(body), self.reserve());
        self.define(&format!("{name}[lazy]"), &terminal);
        name
    }

    fn named(&mut self, body: &str, case: fn(String) -> String) -> String {
        let key = case("r".into()) + body;
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let name = case(self.reserve());
        self.define(&name, body);
        self.names.insert(key, name.clone());
        name
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn finish(self, start: &str) -> Grammar {
        Grammar::Source(format!("start: {start}\n{}", self.source))
    }
}

pub fn marker(syntax: &Syntax, text: &str) -> String {
    syntax.control_token(text).map_or_else(|| quote(text), |id| format!("<[{id}]>"))
}

pub fn either(options: impl IntoIterator<Item = String>) -> String {
    let mut options: Vec<_> = options.into_iter().collect();
    options.dedup();
    format!("({})", options.join(" | "))
}
