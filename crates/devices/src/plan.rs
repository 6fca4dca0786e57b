//! Fitting a model's parts into GPUs. This is arithmetic alone, and touches no device.

use std::fmt;

use bytesize::ByteSize;
use tokenmill_model::{Part, PartSize};

use crate::{Needs, Request};

/// One copy of a model.
#[derive(Debug, PartialEq)]
pub(crate) struct Layout {
    /// Which of the rooms each of its slots is. The first has the last layers.
    pub gpus: Vec<usize>,
    /// The slot of each of the model's parts, or `None` for the CPU.
    pub slots: Vec<Option<usize>>,
}

/// Every copy that fits and is wanted, each on as few of the GPUs with these `rooms` as hold it.
pub(crate) fn copies(request: &Request, needs: &Needs, rooms: &[u64]) -> Vec<Layout> {
    // Copies that all need the CPU would only take turns on it.
    let uses_cpu = needs.parts.iter().any(|size| !is_for_gpu(request, needs, size.part));
    let most = request.most_copies.unwrap_or(if uses_cpu { 1 } else { rooms.len() });
    let (mut left, mut layouts) = (Vec::from_iter(0..rooms.len()), Vec::<Layout>::new());
    left.sort_by_key(|&gpu| std::cmp::Reverse(rooms[gpu]));
    while layouts.len() < most {
        let on = |gpus: &[usize]| {
            // The lowest level that is enough leaves each GPU a like share for a larger cache.
            (1..=100).find_map(|percent| {
                let level = |&gpu: &usize| (u128::from(rooms[gpu]) * percent / 100) as u64;
                let slots = fill(request, needs, layouts.len(), gpus.iter().map(level))?;
                Some(Layout { gpus: gpus.into(), slots })
            })
        };
        let Some(layout) = (1..=left.len()).find_map(|count| on(&left[..count])) else { break };
        left.drain(..layout.gpus.len());
        layouts.push(layout);
    }
    layouts
}

/// The CPU has the first layers, so that a step moves to the GPUs once and stays there.
fn is_for_gpu(request: &Request, needs: &Needs, part: Part) -> bool {
    let first = request.gpu_layers.map_or(0, |count| needs.layers().saturating_sub(count));
    match part {
        Part::Input => first == 0,
        Part::Layer(layer) => layer >= first,
        Part::Experts(layer) => layer >= first && !request.cpu_experts,
        Part::Output => true,
    }
}

/// Fills each room in turn, from the model's end. A layer is never parted from its experts.
fn fill(
    request: &Request,
    needs: &Needs,
    copy: usize,
    rooms: impl Iterator<Item = u64>,
) -> Option<Vec<Option<usize>>> {
    let is_offered = |size: &&PartSize| is_for_gpu(request, needs, size.part);
    let left_of =
        |(slot, room): (usize, u64)| (slot, room.saturating_sub(needs.overhead(copy, slot)));
    let mut rooms = rooms.enumerate().map(left_of);
    let ((mut slot, mut left), mut slots) = (rooms.next()?, Vec::new());
    for unit in needs.parts.chunk_by(|_, next| matches!(next.part, Part::Experts(_))).rev() {
        let bytes = unit.iter().filter(is_offered).map(|size| needs.bytes(size)).sum();
        if bytes > left {
            // Every GPU of a copy holds some of it.
            slots.contains(&Some(slot)).then_some(())?;
            (slot, left) = rooms.next()?;
        }
        left = left.checked_sub(bytes)?;
        slots.extend(unit.iter().rev().map(|size| is_offered(&size).then_some(slot)));
    }
    slots.reverse();
    rooms.next().is_none().then_some(slots)
}

/// GPUs that are too small for what was asked, and what would fit in them.
#[derive(Debug, thiserror::Error)]
pub struct Shortage {
    needed_bytes: u64,
    tokens: usize,
    /// Each GPU's name and room.
    rooms: Vec<(String, u64)>,
    /// The most that fit, if any does.
    pub gpu_layers: Option<usize>,
    pub fits_with_cpu_experts: bool,
}

impl Shortage {
    pub(crate) fn new(request: &Request, needs: &Needs, rooms: Vec<(String, u64)>) -> Self {
        let bytes = Vec::from_iter(rooms.iter().map(|(_, bytes)| *bytes));
        let fits = |request| {
            !copies(&Request { most_copies: Some(1), ..request }, needs, &bytes).is_empty()
        };
        let offered = needs.parts.iter().filter(|size| is_for_gpu(request, needs, size.part));
        let counts = Vec::from_iter(1..needs.layers());
        let most = counts.partition_point(|&it| fits(Request { gpu_layers: Some(it), ..*request }));
        Self {
            needed_bytes: needs.overhead(0, 0) + offered.map(|it| needs.bytes(it)).sum::<u64>(),
            tokens: needs.tokens,
            gpu_layers: (most > 0).then_some(most),
            fits_with_cpu_experts: fits(Request { cpu_experts: true, ..*request }),
            rooms,
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let room = |(name, bytes): &(String, u64)| format!("{} on {name}", ByteSize(*bytes));
        write!(
            f,
            "the model needs {} of GPU memory with a context of {} tokens, and may use {}",
            ByteSize(self.needed_bytes),
            self.tokens,
            Vec::from_iter(self.rooms.iter().map(room)).join(" and "),
        )
    }
}
