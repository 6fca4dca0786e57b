//! Warnings wait until the settings have said how to log them.

#[derive(Default)]
pub struct Warnings(Vec<String>);

impl Warnings {
    /// Keeps one of each, however many models give rise to it.
    pub fn add(&mut self, warning: String) {
        if !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }

    pub fn no_effect(&mut self, key: &str, reason: &str) {
        self.add(format!("{key} has no effect here: {reason}"));
    }

    pub fn log(self) {
        self.0.into_iter().for_each(crate::terminal::warn);
    }
}
