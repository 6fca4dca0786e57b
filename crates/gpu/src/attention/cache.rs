//! What a [`Cache`] holds, and moving its pages: to other pages, out, and back in.

use tokenmill_backend::{BackendError, Cache, CacheShape, CacheType, Page, StateShape};

use super::pages::{PageLayout, Pages};
use super::portable::{self, Places};
use super::recurrence::States;
use super::slots::Slots;
use crate::recorder::Recorder;

enum Store {
    Pages(Pages),
    States(States),
}

pub(crate) fn of_pages(
    rec: &mut Recorder,
    shape: CacheShape,
    cache_type: CacheType,
    pages: usize,
) -> Result<Cache, BackendError> {
    let layout = PageLayout { shape, precision: cache_type.into() };
    Pages::new(rec.device(), layout, pages, "the cache").map(Store::Pages).map(Cache::new)
}

pub(crate) fn of_states(
    rec: &mut Recorder,
    shape: StateShape,
    slots: usize,
) -> Result<Cache, BackendError> {
    States::new(rec.device(), shape, slots).map(Store::States).map(Cache::new)
}

pub(crate) fn as_pages(cache: &Cache) -> &Pages {
    let Store::Pages(pages) = cache.get() else { panic!("attention is given keys and values") };
    pages
}

pub(crate) fn as_states(cache: &Cache) -> &States {
    let Store::States(states) = cache.get() else { panic!("a recurrent layer is given states") };
    states
}

fn slots(cache: &Cache) -> &Slots {
    let (Store::Pages(Pages { slots, .. }) | Store::States(States { slots, .. })) = cache.get();
    slots
}

fn places(cache: &Cache, rows: usize) -> Places {
    match cache.get() {
        Store::Pages(pages) => portable::page_places(&pages.layout, rows),
        Store::States(states) => portable::state_places(states.shape, rows),
    }
}

pub(crate) fn copy_page(rec: &mut Recorder, cache: &mut Cache, from: Page, to: Page) {
    let slots = slots(cache);
    let ((source, start), (target, offset)) = (slots.place(from), slots.place(to));
    rec.copy(source, start, target, offset, slots.slot_bytes);
}

/// Gives zeros if the device fails, which the executor's `health` then reports.
pub(crate) fn read_page(rec: &mut Recorder, cache: &Cache, page: Page, out: &mut [u8]) {
    assert_eq!(out.len(), slots(cache).slot_bytes);
    let (memory, offset) = slots(cache).place(page);
    rec.download(memory, offset, out).ok();
}

pub(crate) fn write_page(rec: &mut Recorder, cache: &mut Cache, page: Page, bytes: &[u8]) {
    assert_eq!(bytes.len(), slots(cache).slot_bytes);
    let (memory, offset) = slots(cache).place(page);
    rec.write(memory, offset, bytes);
}

pub(crate) fn export_rows(
    rec: &mut Recorder,
    cache: &Cache,
    page: Page,
    rows: usize,
    out: &mut [u8],
) {
    let mut stored = vec![0; slots(cache).slot_bytes];
    read_page(rec, cache, page, &mut stored);
    portable::gather(places(cache, rows), &stored, out);
}

pub(crate) fn import_rows(
    rec: &mut Recorder,
    cache: &mut Cache,
    page: Page,
    rows: usize,
    bytes: &[u8],
) {
    let mut stored = vec![0; slots(cache).slot_bytes];
    portable::scatter(places(cache, rows), bytes, &mut stored);
    write_page(rec, cache, page, &stored);
}
