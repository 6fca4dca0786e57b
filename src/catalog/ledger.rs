//! Which model holds how much memory, and which must leave for another.

/// One model's line.
#[derive(Clone, Copy, Default)]
pub struct Holding {
    /// Its weights and its whole cache, from when it starts to load.
    pub bytes: u64,
    /// Higher is later.
    pub last_used: u64,
    /// Loaded, with no request under way.
    pub is_idle: bool,
}

/// The fewest idle models, least recently used first, after which `wanted` bytes fit in `total`.
/// `None` if even all of them would not be enough.
pub fn to_evict(holdings: &[Holding], wanted: u64, total: u64) -> Option<Vec<usize>> {
    let held = holdings.iter().map(|holding| holding.bytes).fold(wanted, u64::saturating_add);
    let mut lacking = held.saturating_sub(total);
    let mut idle = Vec::from_iter((0..holdings.len()).filter(|&index| holdings[index].is_idle));
    idle.sort_by_key(|&index| holdings[index].last_used);
    idle.retain(|&index| {
        let must_leave = lacking > 0;
        lacking = lacking.saturating_sub(holdings[index].bytes);
        must_leave
    });
    (lacking == 0).then_some(idle)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_as_many_leave_as_must_and_none_if_it_would_not_help() {
        let holdings = [(10, 3, true), (10, 1, false), (10, 2, true), (0, 0, false)]
            .map(|(bytes, last_used, is_idle)| Holding { bytes, last_used, is_idle });
        let evicted = |wanted| to_evict(&holdings, wanted, 35);
        assert_eq!(evicted(5), Some(vec![]));
        assert_eq!(evicted(6), Some(vec![2]));
        assert_eq!(evicted(25), Some(vec![2, 0]));
        assert_eq!(evicted(26), None);
        assert_eq!(evicted(u64::MAX), None);
    }
}
