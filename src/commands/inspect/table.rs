//! The facts of a model, for people.

use indicatif::{HumanBytes, HumanCount};

use super::facts::{Facts, Memory, Template, Vocabulary};
use crate::commands::report::labelled;

impl Facts {
    pub fn table(&self) -> String {
        let Memory { context, weight_bytes, cache_bytes, problem } = &self.memory;
        let [weights, cache, both] =
            [*weight_bytes, *cache_bytes, weight_bytes + cache_bytes].map(HumanBytes);
        let more_files = match self.files.len() {
            1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        let stored = self.stored_types.iter().map(|stored| {
            format!(
                "{} of {} ({} tensors)",
                HumanBytes(stored.bytes),
                stored.weight_type,
                stored.tensors
            )
        });
        let parameters = HumanCount(self.parameters as u64);
        let encoder = if self.inputs.len() > 1 { " beside its encoder" } else { "" };
        let mut rows = vec![
            ("Model", self.model.clone()),
            ("File", format!("{}{more_files}", self.files[0])),
            ("Architecture", format!("{}, {parameters} parameters{encoder}", self.architecture)),
            ("Layers", self.layers_row()),
            ("Context", self.context_row()),
            ("Takes", self.inputs.join(", ")),
            ("Gives", self.outputs_row()),
        ];
        rows.extend(under("Stored as", stored));
        rows.push(("Tokenizer", self.tokenizer.row()));
        match &self.chat_template {
            Some(template) => rows.extend(template.rows()),
            None => rows.push(("Chat template", "none".into())),
        }
        rows.extend([
            ("Needs", format!("{both} at a context of {context}")),
            (
                "",
                format!("{weights} of weights, mostly {}, and {cache} of cache", self.weight_type),
            ),
        ]);
        let refusal = problem.iter().map(|problem| format!("It would not load: {problem}"));
        rows.extend(under("Here and now", refusal.chain(self.plan.iter().cloned())));
        labelled(rows)
    }

    fn layers_row(&self) -> String {
        let Self { layers, hidden_size, attention_heads, key_value_heads, .. } = self;
        let window = self.sliding_window.map(|tokens| format!("; a window of {tokens} tokens"));
        format!(
            "{layers} of width {hidden_size}, with {attention_heads} heads and {key_value_heads} \
             for keys and values{}{}",
            window.unwrap_or_default(),
            if self.recurrent { "; some are recurrent" } else { "" },
        )
    }

    fn context_row(&self) -> String {
        match (self.trained_context, self.max_context) {
            (usual, most) if usual == most => format!("{usual} tokens"),
            (usual, most) => format!("{usual} tokens, and up to {most} with --ctx"),
        }
    }

    fn outputs_row(&self) -> String {
        let outputs = [
            self.generates.then(|| "text".into()),
            self.embedding_size.map(|size| format!("embeddings of length {size}")),
            self.labels.map(|count| format!("scores, {count} for each input")),
        ];
        Vec::from_iter(outputs.into_iter().flatten()).join(", ")
    }
}

/// The first line has the label.
fn under(label: &str, lines: impl Iterator<Item = String>) -> impl Iterator<Item = (&str, String)> {
    lines.enumerate().map(move |(index, line)| (if index == 0 { label } else { "" }, line))
}

impl Vocabulary {
    fn row(&self) -> String {
        let roles = [("a text starts with", &self.start_tokens), ("ends at", &self.end_tokens)];
        let roles = roles.into_iter().filter(|(_, tokens)| !tokens.is_empty());
        let roles = roles.map(|(role, tokens)| format!("; {role} {}", tokens.join(" ")));
        format!("{}, {} tokens{}", self.kind, self.tokens, String::from_iter(roles))
    }
}

impl Template {
    fn rows(&self) -> [(&'static str, String); 3] {
        let Self { origin, tool_format, .. } = self;
        let why = if self.is_fallback { ", since the template's own is not known" } else { "" };
        [
            ("Chat template", format!("from {origin}; --print-template shows it")),
            ("Tool format", format!("{tool_format}{why}")),
            ("Thinking", self.thinking_end.map_or("none".into(), |end| format!("ends at {end}"))),
        ]
    }
}
