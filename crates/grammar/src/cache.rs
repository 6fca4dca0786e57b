use std::collections::VecDeque;
use std::sync::Arc;

/// Each tool is a grammar, and a request whose tools do not all fit would find none of them here.
const MAX_ENTRIES: usize = 2048;
const MAX_BYTES: usize = 128 << 20;

/// The most recently used values, newest first.
pub struct Cache<T> {
    entries: VecDeque<Entry<T>>,
}

struct Entry<T> {
    key: String,
    value: Arc<T>,
    bytes: usize,
}

impl<T> Cache<T> {
    pub fn new() -> Self {
        Self { entries: VecDeque::new() }
    }

    pub fn get(&mut self, key: &str) -> Option<Arc<T>> {
        let index = self.entries.iter().position(|entry| entry.key == key)?;
        let entry = self.entries.remove(index)?;
        let value = Arc::clone(&entry.value);
        self.entries.push_front(entry);
        Some(value)
    }

    pub fn insert(&mut self, key: String, value: Arc<T>, value_bytes: usize) {
        let bytes = key.len() + value_bytes;
        if bytes > MAX_BYTES || self.get(&key).is_some() {
            return;
        }
        self.entries.push_front(Entry { key, value, bytes });
        self.entries.truncate(MAX_ENTRIES);
        let mut total = 0;
        self.entries.retain(|entry| {
            total += entry.bytes;
            total <= MAX_BYTES
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_goes_first() {
        let mut cache = Cache::new();
        for number in 0..=MAX_ENTRIES {
            cache.insert(number.to_string(), Arc::new(number), 0);
            assert_eq!(cache.get("0").as_deref(), Some(&0));
        }
        assert_eq!(cache.get("1"), None);
        assert_eq!(cache.get("2").as_deref(), Some(&2));
    }

    #[test]
    fn bytes_are_bounded_and_an_oversized_value_evicts_nothing() {
        let mut cache = Cache::new();
        for key in ["a", "b", "c"] {
            cache.insert(key.into(), Arc::new(()), MAX_BYTES / 3);
        }
        cache.insert("d".into(), Arc::new(()), MAX_BYTES);
        assert_eq!(
            ["a", "b", "c", "d"].map(|key| cache.get(key).is_some()),
            [false, true, true, false]
        );
    }
}
