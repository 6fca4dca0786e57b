mod inventory;
mod mock;
mod models;
mod transfers;

use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use crate::settings::Settings;
use crate::{HubError, Progress, Resolved, resolve_with};
use mock::Mock;

/// A mock hub and an empty cache.
struct World {
    hub: Mock,
    home: TempDir,
    settings: Settings,
    notes: Notes,
}

#[derive(Default)]
struct Notes(std::sync::Mutex<String>);

impl Progress for Notes {
    fn note(&self, message: &str) {
        self.0.lock().unwrap().push_str(message);
    }
}

impl World {
    fn new(files: &[(&str, &[u8])]) -> Self {
        let (hub, home) = (Mock::new(files), TempDir::new().unwrap());
        let endpoint = |name: &str| (name == "HF_ENDPOINT").then(|| format!("{}/", hub.url).into());
        let settings = Settings::from_variables(endpoint, Some(home.path()));
        let settings = Settings { backoff: Duration::ZERO, ..settings };
        Self { hub, home, settings, notes: Notes::default() }
    }

    fn resolve(&self, model: &str) -> Result<Resolved, HubError> {
        resolve_with(model, false, &self.settings, &self.notes)
    }

    fn contents(&self, model: &str) -> Vec<u8> {
        std::fs::read(self.resolve(model).unwrap().path).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, model: &str, words: &str) {
        let message = self.resolve(model).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }

    fn noted(&self, words: &str) -> bool {
        self.notes.0.lock().unwrap().contains(words)
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub/models--org--repo").join(path)
    }
}
