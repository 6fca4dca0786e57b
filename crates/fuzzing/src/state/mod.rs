//! A saved state, through to restoring it, going on from it and saving it again.
//!
//! An input is a byte for the model and then a state or a saved chunk, whose length and checksum are
//! mended. Or it is JSON with a state's numbers, and rows to match them are added.

mod c_library;
mod format;

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tokenmill_formats::Checkpoint;
use tokenmill_model::{
    Batch, CacheType, Context, LoadOptions, Model, Scope, Selection, SequenceId, model_identity,
};

use super::support::{bytes, cpu, fixture};

/// Full layers alone, windowed ones too, recurrent ones too, and windowed ones alone.
const MODELS: [&str; 4] =
    ["llama/model.gguf", "gpt-oss/model.gguf", "qwen3_5-trained/model.gguf", "mistral-window/hf"];
const CAPACITY: [usize; 3] = [12, 12, 5];

struct Subject {
    model: Arc<Model>,
    identity: [u8; 32],
}

static SUBJECTS: LazyLock<[Subject; 4]> = LazyLock::new(|| {
    MODELS.map(|name| {
        let checkpoint = Checkpoint::open(&fixture(name)).unwrap();
        let model = Model::load(&checkpoint, cpu(), &LoadOptions::default()).unwrap();
        Subject { model: Arc::new(model), identity: model_identity(&checkpoint).unwrap() }
    })
});

pub fn check(input: &[u8]) -> bool {
    let (choice, state) = match (serde_json::from_slice(input), input) {
        (Ok(numbers @ Value::Object(_)), _) => {
            let choice = numbers["model"].as_u64().unwrap_or(0) as u8;
            (choice, Session::new(choice).write(&numbers))
        }
        (_, [_, rest @ ..]) if rest.get(1..3) == Some(b"tm") => {
            return c_library::load_chunk(&format::with_checksum(rest.into()));
        }
        (_, [choice, rest @ ..]) => (*choice, format::seal(rest.into())),
        _ => return false,
    };
    let is_accepted = Session::new(choice).restore(&state);
    if is_accepted || choice & 16 != 0 {
        c_library::restore(usize::from(choice) % MODELS.len(), &state, choice & 8 != 0);
    }
    is_accepted
}

struct Session {
    context: Context,
    identity: [u8; 32],
}

impl Session {
    /// The two lowest bits choose the model, and the next two its setup.
    fn new(choice: u8) -> Self {
        let Subject { model, identity } = &SUBJECTS[usize::from(choice) % MODELS.len()];
        let cache_type = if choice & 4 == 0 { CacheType::F16 } else { CacheType::Int8 };
        let mut context = Context::with_capacity(Arc::clone(model), CAPACITY, cache_type).unwrap();
        if choice & 8 != 0 {
            context.memory().keep_windows();
        }
        Self { context, identity: *identity }
    }

    fn extend(&mut self, id: SequenceId, rows: usize) {
        let mut batch = Batch::default();
        batch.push(id, self.context.len(id), &vec![1; rows], 0);
        _ = self.context.step(&batch);
    }

    fn start(&mut self, rows: usize) -> SequenceId {
        let id = self.context.memory().create(&[], 0);
        if rows > 0 {
            self.extend(id, rows);
        }
        id
    }

    fn save(&mut self, scope: Scope, ids: &[SequenceId]) -> Vec<u8> {
        let positions = Vec::from_iter(0..1000);
        let describe = |(label, &id)| (label, id, &positions[..self.context.len(id)]);
        let selection =
            Selection { scope, tokens: &[], sequences: (0..).zip(ids).map(describe).collect() };
        let mut state = vec![0; self.context.saved_len(&selection).unwrap()];
        self.context.save(&selection, &self.identity, &mut state).unwrap();
        state
    }

    fn write(&mut self, numbers: &Value) -> Vec<u8> {
        let [empty, one_row] = [0, 1].map(|rows| {
            let id = self.start(rows);
            self.save(Scope::Sequence, &[id])
        });
        format::write(numbers, &empty, one_row.len())
    }

    fn restore(&mut self, state: &[u8]) -> bool {
        let Ok(saved) = self.context.open_saved(state, &self.identity) else { return false };
        let old = self.start(if saved.scope == Scope::Partial { 40 } else { 1 });
        let Ok(ids) = self.context.restore(&saved, &[old]) else {
            assert_ne!(self.context.len(old), 0, "an error changes nothing");
            return false;
        };
        for (&id, sequence) in ids.iter().zip(&saved.sequences) {
            assert_eq!(self.context.len(id), sequence.positions.len());
        }
        self.assert_saves(&ids);
        for (index, &id) in ids.iter().enumerate() {
            let shorter = self.context.len(id).saturating_sub((index + state.len() / 4) % 3);
            _ = self.context.memory().truncate(id, shorter);
            self.extend(id, 1);
        }
        self.assert_saves(&ids);
        let memory = self.context.memory();
        ids.into_iter().for_each(|id| memory.remove(id));
        assert!(memory.pools().all(|pool| pool.free_pages() == pool.capacity()), "pages are lost");
        true
    }

    fn assert_saves(&mut self, ids: &[SequenceId]) {
        let whole = self.save(Scope::Context, ids);
        let part = ids.last().map(|&id| self.save(Scope::Partial, &[id]));
        for state in part.into_iter().chain([whole]) {
            let opened = self.context.open_saved(&state, &self.identity);
            opened.expect("what was saved can be opened");
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for choice in (0..4).chain([5, 9, 10]) {
        let mut session = Session::new(choice);
        let rows = usize::from(!session.context.memory().layout().is_recurrent);
        let id = session.start(rows);
        let state = session.save(Scope::Sequence, &[id]);
        seeds.push([&[choice], &state[..state.len() - blake3::OUT_LEN]].concat());

        let first = json!({"label": 0, "len": 70, "revocable": 0});
        let fork = json!({"label": 1, "len": 66, "revocable": 2, "full": [0, 64, 0]});
        let mut second_fork = json!({"label": 2, "len": 33, "full": [0, 33, 1]});
        if session.context.memory().layout().window.is_some() {
            second_fork["window"] = json!([0, 32, 1]);
        }
        let sequences = [first, fork, second_fork];
        seeds.push(bytes(json!({"model": choice, "scope": 0, "fill": 0, "sequences": sequences})));
        let part = json!({"positions": [0, 0, 5], "full": [3, 3, 0]});
        seeds.push(bytes(json!({"model": choice, "scope": 2, "tokens": [7], "sequences": [part]})));
    }
    let chunks: [&[u8]; 2] = [b"\0\x05\0\0\0", b"\x01\x02\0\0\0\x03\0\0\0\x01\0\0\0id"];
    seeds.extend(chunks.map(|body| [b"\0\x01tmchunk", body].concat()));
    seeds
}

pub fn words() -> Vec<String> {
    ["len", "positions", "revocable", "full", "window", "fill"].map(String::from).into()
}
