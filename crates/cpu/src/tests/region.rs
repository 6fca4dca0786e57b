use crate::region::{Arena, Region};

fn filled(arena: &Arena, bytes: usize, value: u8) -> Region {
    let mut region = arena.take(bytes, "a test").unwrap();
    assert_eq!((region.len(), region.as_ptr() as usize % 64), (bytes, 0));
    assert!(region.iter().all(|&byte| byte == 0));
    region.fill(value);
    region
}

#[test]
fn regions_start_as_zeros_and_outlive_their_neighbours() {
    let (arena, mut rng) = (Arena::default(), fastrand::Rng::with_seed(1));
    let mut kept = Vec::new();
    for value in 1..=200 {
        let most = if value % 16 == 0 { 48 << 20 } else { 1 << 20 };
        kept.push((filled(&arena, rng.usize(..most), value), value));
        if kept.len() > 8 {
            let (region, value) = kept.swap_remove(rng.usize(..kept.len()));
            assert!(region.iter().all(|&byte| byte == value));
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_dropped_region_gives_its_pages_back_while_its_neighbour_stays() {
    let (arena, bytes) = (Arena::default(), 1 << 20);
    let [dropped, kept] = [1, 2].map(|value| filled(&arena, bytes, value));
    let start = dropped.as_ptr();
    assert_eq!(kept.as_ptr(), start.wrapping_add(bytes));
    drop(dropped);
    // SAFETY: `kept` holds the mapping, and nobody else has these bytes.
    let left = unsafe { std::slice::from_raw_parts(start, bytes) };
    assert!(left.iter().all(|&byte| byte == 0) && kept.iter().all(|&byte| byte == 2));
}
