//! Refusing a batch before anything changes.

use super::Context;
use crate::{Batch, Embedded, ModelInfo, StepError};

impl Context {
    pub(super) fn check(&self, batch: &Batch) -> Result<(), StepError> {
        let refuse = |problem: String| Err(StepError::BadBatch(problem));
        let ModelInfo { vocab_size, max_context, abilities, .. } = *self.model.info();
        if !abilities.generates && !batch.logit_rows().is_empty() {
            return refuse("the model gives no logits".into());
        }
        if let Some(token) = batch.tokens().iter().find(|&&token| token as usize >= vocab_size) {
            return refuse(format!("token id {token} is outside the vocabulary of {vocab_size}"));
        }
        if batch.adapted().iter().any(|rows| !rows.adapter.is_for(&self.model)) {
            return refuse("an adapter was loaded for another model".into());
        }
        if let Some(problem) = batch.problem() {
            return refuse(problem.into());
        }
        self.check_media(batch).or_else(refuse)?;
        for (index, span) in batch.spans().iter().enumerate() {
            if !self.memory.contains(span.sequence) {
                return refuse(format!("span {index} continues a sequence that does not exist"));
            }
            if batch.spans()[..index].iter().any(|earlier| earlier.sequence == span.sequence) {
                return refuse(format!(
                    "span {index} continues the same sequence as an earlier one"
                ));
            }
            if self.memory.is_torn(span.sequence) {
                return refuse(format!("span {index} continues a state that a failed step left"));
            }
            let is_whole = self.memory.len(span.sequence) == 0
                && batch.positions()[span.rows.clone()].first() == Some(&0);
            if abilities.is_encoder && !(is_whole && span.rows.len() <= max_context) {
                return refuse(format!(
                    "span {index} is not a whole input of 1 to {max_context} tokens"
                ));
            }
        }
        Ok(())
    }

    fn check_media(&self, batch: &Batch) -> Result<(), String> {
        let (architecture, info) = (&self.model.architecture, self.model.info());
        let Embedded { rows, width, .. } = batch.embedded();
        if !architecture.has_axes() && batch.axes().iter().any(|&[t, y, x]| t != y || t != x) {
            return Err("the model's positions have only one axis".into());
        }
        let most = if info.abilities.is_encoder { 0 } else { 1 + architecture.max_stacked() };
        if !rows.is_empty() && !(1..=most).any(|parts| parts * info.hidden_size == *width) {
            return Err(format!("the model takes no embeddings of {width} values"));
        }
        Ok(())
    }
}
