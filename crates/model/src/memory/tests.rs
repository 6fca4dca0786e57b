use super::*;

fn grow(memory: &mut Memory, id: SequenceId, slots: usize) {
    memory.reserve(id, slots).unwrap();
    memory.advance(id, slots);
}

fn filled(memory: &mut Memory, slots: usize) -> SequenceId {
    let id = memory.create(&[], 0);
    grow(memory, id, slots);
    id
}

#[test]
fn the_first_writer_appends_in_place_and_the_second_gets_a_copy() {
    let mut memory = Memory::new(4);
    let first = filled(&mut memory, PAGE_TOKENS + 5);
    let second = memory.fork(first);
    memory.reserve(first, 1).unwrap();
    memory.reserve(second, 1).unwrap();
    assert_eq!(memory.page_table(first), [0, 1]);
    assert_eq!(memory.page_table(second), [0, 2]);
    assert_eq!(memory.take_copies().collect::<Vec<_>>(), [(Full, 1, 2)]);
}

#[test]
fn a_kept_page_outlives_its_sequence_and_is_not_overwritten() {
    let mut memory = Memory::new(2);
    let id = filled(&mut memory, 9);
    memory.pool_mut(Full).keep(0);
    memory.truncate(id, 4).unwrap();
    memory.reserve(id, 1).unwrap();
    assert_eq!(memory.page_table(id), [1]);
    memory.remove(id);
    let pool = memory.pool_mut(Full);
    assert_eq!((pool.free_pages(), pool.pages_in_use()), (1, 0));
    pool.discard(0);
    assert_eq!(pool.free_pages(), 2);
}

#[test]
fn a_refused_reservation_changes_nothing() {
    let mut memory = Memory::new(2);
    let id = filled(&mut memory, 1);
    assert_eq!(memory.reserve(id, 2 * PAGE_TOKENS), Err(NoRoom));
    assert_eq!((memory.page_table(id), memory.pool(Full).free_pages()), (&[0][..], 1));
}

#[test]
fn a_long_sequence_goes_round_a_few_window_pages_and_cannot_return_to_dropped_ones() {
    for window in [1, 16, 17, 33, 100] {
        let layout = Layout { window: Some(window), is_recurrent: false };
        let mut memory = Memory::with_layout(layout, [40, layout.window_pages(), 0]);
        assert_eq!(memory.max_len(), 40 * PAGE_TOKENS);
        let id = filled(&mut memory, 1);
        (1..1000).for_each(|_| grow(&mut memory, id, 1));
        let earliest = memory.truncate(id, 500).unwrap_err().earliest;
        assert!(earliest <= 1000 - layout.max_rewind() && memory.len(id) == 1000);
        assert!(memory.truncate(id, earliest - 1).is_err());
        memory.truncate(id, earliest).unwrap();
        assert_eq!(memory.pages(Window, id).0, layout.first_window_page(earliest));
        memory.truncate(id, 0).unwrap();
        assert!(memory.pools().all(|pool| pool.pages_in_use() == 0));
    }
}

#[test]
fn a_state_is_copied_for_a_fork_and_goes_back_only_over_revocable_rows() {
    let mut memory = Memory::with_layout(Layout { window: None, is_recurrent: true }, [9, 0, 2]);
    let id = filled(&mut memory, 32);
    assert_eq!(memory.truncate(id, 31), Err(Irrevocable { earliest: 32 }));
    memory.keep_revocable(id, 100);
    grow(&mut memory, id, 32);
    assert_eq!(memory.truncate(id, 55), Err(Irrevocable { earliest: 56 }));

    let [second, third] = [(); 2].map(|()| memory.fork(id));
    memory.truncate(second, 59).unwrap();
    memory.reserve(second, 1).unwrap();
    assert_eq!(memory.take_copies().last(), Some((State, 0, 1)));
    assert_eq!(memory.lacking(third, 1), Some(State));
    let span = memory.begin_state(second, 0..1).unwrap();
    assert_eq!((span.slot, span.kept, span.revocable, span.is_new), (1, 3, 0, false));
    assert!(memory.is_torn(second) && memory.state(second).is_none());
    memory.advance(second, 1);
    assert_eq!(memory.state(second), Some((1, 60)));
}
