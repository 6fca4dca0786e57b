//! What a model can be asked to do.

use std::fmt;

use tokenmill_engine::Abilities;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Generate,
    Embed,
    /// One score for each label of the classification head.
    Score,
    /// The same, from a head with one label.
    Rank,
}

/// A model was given a task that it cannot do.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Unable {
    task: Task,
    abilities: Abilities,
}

impl Task {
    /// Those that a model can do.
    pub fn possible(abilities: Abilities) -> impl Iterator<Item = Self> {
        let all = [Self::Generate, Self::Embed, Self::Score, Self::Rank];
        all.into_iter().filter(move |task| task.suits(abilities))
    }

    pub(crate) fn check(self, abilities: Abilities) -> Result<(), Unable> {
        if self.suits(abilities) { Ok(()) } else { Err(Unable { task: self, abilities }) }
    }

    fn suits(self, abilities: Abilities) -> bool {
        match self {
            Self::Generate => abilities.generates,
            Self::Embed => abilities.embedding_size.is_some(),
            Self::Score => abilities.labels.is_some(),
            Self::Rank => abilities.labels == Some(1),
        }
    }
}

impl Unable {
    /// What the model can do instead.
    pub fn alternatives(&self) -> impl Iterator<Item = Task> {
        Task::possible(self.abilities)
    }
}

impl fmt::Display for Unable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("this model ")?;
        match (self.task, self.abilities.labels) {
            (Task::Generate, None) => f.write_str("makes embeddings, and cannot generate text"),
            (Task::Generate, Some(_)) => f.write_str("gives scores, and cannot generate text"),
            (Task::Embed, _) => f.write_str("cannot make embeddings"),
            (Task::Score | Task::Rank, None) => f.write_str("has no classification head"),
            (Task::Score | Task::Rank, Some(labels)) => {
                write!(f, "has {labels} labels, and ranking needs a single score")
            }
        }
    }
}
