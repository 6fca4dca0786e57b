//! Encoded chunks within a budget of bytes. Those that were used longest ago leave first.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Key;

#[derive(Default)]
pub(super) struct Cache {
    /// Each with the moment of its last use.
    rows: HashMap<Key, (Arc<[f32]>, u64)>,
    keys_by_use: BTreeMap<u64, Key>,
    clock: u64,
    free_bytes: usize,
    max_bytes: usize,
}

impl Cache {
    pub fn new(max_bytes: usize) -> Self {
        Self { free_bytes: max_bytes, max_bytes, ..Self::default() }
    }

    pub fn get(&mut self, key: &Key) -> Option<Arc<[f32]>> {
        let (rows, last_use) = self.rows.get_mut(key)?;
        self.clock += 1;
        self.keys_by_use.remove(&std::mem::replace(last_use, self.clock));
        self.keys_by_use.insert(self.clock, *key);
        Some(Arc::clone(rows))
    }

    pub fn insert(&mut self, key: Key, rows: Arc<[f32]>) {
        let bytes = size_of_val(&*rows);
        if bytes > self.max_bytes || self.get(&key).is_some() {
            return;
        }
        while self.free_bytes < bytes
            && let Some((_, oldest)) = self.keys_by_use.pop_first()
        {
            self.free_bytes += self.rows.remove(&oldest).map_or(0, |(rows, _)| size_of_val(&*rows));
        }
        self.free_bytes -= bytes;
        self.clock += 1;
        self.keys_by_use.insert(self.clock, key);
        self.rows.insert(key, (rows, self.clock));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_leave_and_what_cannot_fit_evicts_nothing() {
        let mut cache = Cache::new(100);
        for key in [1, 2, 1, 3] {
            cache.insert([key; 32], vec![f32::from(key); 10].into());
        }
        cache.insert([4; 32], vec![0.0; 26].into());
        let found = [1, 2, 3, 4].map(|key| cache.get(&[key; 32]).map(|rows| rows[0]));
        assert_eq!(found, [Some(1.0), None, Some(3.0), None]);
        assert_eq!(cache.free_bytes, 20);
    }
}
