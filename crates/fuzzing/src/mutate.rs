//! Changes to JSON that keep it JSON. Changed bytes would seldom get past the syntax.

use fastrand::Rng;
use serde_json::{Value, json};

#[rustfmt::skip]
const INTEGERS: [i64; 22] = [
    -1, 0, 1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 255, 256, 65_536, 1 << 26, (1 << 31) - 1, 1 << 31,
    1 << 32, i64::MAX, i64::MIN,
];
const FLOATS: [f64; 10] = [0.0, 0.5, -0.5, 1.5, 1e-9, 1e-46, 5e-324, 1e19, 1e39, -1e308];

pub struct Material {
    words: Vec<String>,
    /// Every field of every seed, at any depth.
    fields: Vec<(String, Value)>,
}

impl Material {
    pub fn new(seeds: &[Vec<u8>], words: Vec<String>) -> Self {
        let mut unvisited: Vec<Value> =
            seeds.iter().filter_map(|seed| serde_json::from_slice(seed).ok()).collect();
        let mut fields = Vec::new();
        while let Some(value) = unvisited.pop() {
            match value {
                Value::Array(items) => unvisited.extend(items),
                Value::Object(map) => {
                    unvisited.extend(map.values().cloned());
                    fields.extend(map);
                }
                _ => {}
            }
        }
        // A field that most seeds have would crowd out the rare ones.
        fields.sort_by_cached_key(|(key, value)| format!("{key}{value}"));
        fields.dedup();
        Self { words, fields }
    }

    /// Changes one place within `value`.
    pub fn change(
        &self,
        value: &mut Value,
        rng: &mut Rng,
        change_bytes: &mut dyn FnMut(&[u8]) -> Vec<u8>,
    ) {
        match (rng.u8(..16), value) {
            (..10, Value::Object(map)) if !map.is_empty() => {
                let index = rng.usize(..map.len());
                self.change(map.values_mut().nth(index).unwrap(), rng, change_bytes);
            }
            (10, Value::Object(map)) if !map.is_empty() => {
                let key = rng.choice(map.keys()).unwrap().clone();
                map.shift_remove(&key);
            }
            (..13, Value::Object(map)) => _ = map.insert(self.word(rng), self.value(rng)),
            (..15, Value::Object(map)) => map.extend(rng.choice(&self.fields).cloned()),
            (..10, Value::Array(items)) if !items.is_empty() => {
                let index = rng.usize(..items.len());
                self.change(&mut items[index], rng, change_bytes);
            }
            (10, Value::Array(items)) if !items.is_empty() => {
                items.remove(rng.usize(..items.len()));
            }
            (..15, Value::Array(items)) => {
                let copy = rng.choice(&*items).filter(|_| rng.bool()).cloned();
                items.insert(rng.usize(..=items.len()), copy.unwrap_or_else(|| self.value(rng)));
            }
            (..7, Value::String(text)) => {
                *text = String::from_utf8_lossy(&change_bytes(text.as_bytes())).into();
            }
            (..11, Value::String(text)) => *text = self.word(rng),
            (..6, value) if value.is_i64() => {
                let old = value.as_i64().unwrap();
                let near = [old.wrapping_add(1), old.wrapping_sub(1), old.wrapping_mul(2), old / 2];
                *value = rng.choice(near).into();
            }
            (..13, value @ Value::Number(_)) => *value = number(rng),
            (..12, Value::Bool(flag)) => *flag = !*flag,
            (_, value) if rng.u8(..4) == 0 => *value = json!([value.take()]),
            (_, value) => *value = self.value(rng),
        }
    }

    fn word(&self, rng: &mut Rng) -> String {
        rng.choice(&self.words).cloned().unwrap_or_default()
    }

    fn value(&self, rng: &mut Rng) -> Value {
        match rng.u8(..12) {
            0 => rng.choice([json!(null), json!(""), json!([]), json!({})]).unwrap(),
            1 | 2 => rng.bool().into(),
            3..7 => number(rng),
            7 => self.word(rng).into(),
            8 => (0..rng.usize(1..5)).map(|_| self.value(rng)).collect(),
            9 => rng.choice(&self.fields).cloned().into_iter().collect(),
            _ => rng.choice(&self.fields).map_or(Value::Null, |(_, value)| value.clone()),
        }
    }
}

fn number(rng: &mut Rng) -> Value {
    match rng.u8(..16) {
        0 => u64::MAX.into(),
        1..5 => rng.choice(FLOATS).into(),
        5..8 => rng.u8(..100).into(),
        _ => rng.choice(INTEGERS).into(),
    }
}
