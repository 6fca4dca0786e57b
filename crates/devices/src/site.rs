//! The open GPUs that hold one copy of a model.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use tokenmill_backend::{Backend, BackendError};
use tokenmill_gpu::Gpu;
use tokenmill_model::{Devices, Footprint, Part};

use crate::card::{Lease, lock};
use crate::plan::{self, Layout};
use crate::{Card, Needs, Request, Shortage, Unplaced};

/// A site for each copy that the best kind of `cards` has room for. There is at least one.
pub fn place(
    cards: &[&'static Card],
    request: &Request,
    needs: &Needs,
) -> Result<Vec<Site>, Unplaced> {
    // Two models must not both count on the same memory.
    static PLACING: Mutex<()> = Mutex::new(());
    let _placing = lock(&PLACING);
    let (offers, layouts) = fit(cards, request, needs, false)?;
    let site = |(copy, layout)| Site::open(&offers, layout, copy, needs);
    layouts.iter().enumerate().map(site).collect()
}

/// Whether [`place`] would fail only for the memory that other models hold.
pub fn is_crowded_out(cards: &[&'static Card], request: &Request, needs: &Needs) -> bool {
    fit(cards, request, needs, false).is_err() && fit(cards, request, needs, true).is_ok()
}

/// A card and its room.
type Offer = (&'static Card, u64);

/// Kinds are never mixed, since an integrated GPU would hold back a discrete one.
fn fit(
    cards: &[&'static Card],
    request: &Request,
    needs: &Needs,
    is_alone: bool,
) -> Result<(Vec<Offer>, Vec<Layout>), Unplaced> {
    let mut first_shortage = None;
    for cards in cards.chunk_by(|a, b| a.adapter.kind == b.adapter.kind) {
        let rooms = Vec::from_iter(cards.iter().map(|it| it.room(request.gpu_memory, is_alone)));
        let layouts = plan::copies(request, needs, &rooms);
        if !layouts.is_empty() {
            return Ok((cards.iter().copied().zip(rooms).collect(), layouts));
        }
        let named = cards.iter().map(ToString::to_string).zip(rooms);
        first_shortage.get_or_insert_with(|| Shortage::new(request, needs, named.collect()));
    }
    Err(first_shortage.map_or(Unplaced::NoGpu, Unplaced::Short))
}

/// It displays as its devices, with what each has if there are several.
#[derive(Clone)]
pub struct Site {
    /// The first has the last layers, and whatever stays on one device, such as a draft model.
    pub shares: Vec<Share>,
    /// The CPU's index follows those of the shares.
    places: Vec<(Part, usize)>,
}

/// What one GPU holds of a copy.
#[derive(Clone)]
pub struct Share {
    pub card: &'static Card,
    pub gpu: Gpu,
    /// The most that the copy may take of it.
    pub room: u64,
    pub weight_bytes: u64,
    pub working_bytes: u64,
    /// Of the model's cache and the draft model's.
    pub footprints: [Footprint; 2],
    lease: Arc<Lease>,
}

impl Share {
    /// Has later models leave it so many bytes in all. Until then they leave the least it needs.
    pub fn reserve(&self, bytes: u64) {
        self.lease.resize(bytes);
    }
}

impl Site {
    fn open(
        offers: &[Offer],
        layout: &Layout,
        copy: usize,
        needs: &Needs,
    ) -> Result<Self, Unplaced> {
        let parts = || needs.parts.iter().zip(&layout.slots);
        let share = |(slot, &offer): (usize, &usize)| {
            let (card, room) = offers[offer];
            let own = || parts().filter(move |(_, its)| **its == Some(slot)).map(|(size, _)| size);
            let page_bytes = [0, 1, 2].map(|kind| own().map(|size| size.page_bytes[kind]).sum());
            let (extra, draft) = match slot {
                0 => (needs.extra_weights(copy), needs.draft_footprint),
                _ => Default::default(),
            };
            let least = needs.overhead(copy, slot) + own().map(|it| needs.bytes(it)).sum::<u64>();
            Ok(Share {
                card,
                lease: Arc::new(Lease::new(card, least)),
                gpu: card.open()?,
                room,
                weight_bytes: extra + own().map(|size| size.weight_bytes as u64).sum::<u64>(),
                working_bytes: needs.working_bytes,
                footprints: [Footprint { page_bytes, ..needs.footprint }, draft],
            })
        };
        let places = parts().map(|(size, slot)| (size.part, slot.unwrap_or(layout.gpus.len())));
        let shares = layout.gpus.iter().enumerate().map(share);
        Ok(Self { shares: shares.collect::<Result<_, Unplaced>>()?, places: places.collect() })
    }

    /// The same with a new device for each that was lost. The weights must be loaded again.
    pub fn reopened(&self) -> Result<Self, Unplaced> {
        let mut site = self.clone();
        for share in &mut site.shares {
            share.gpu = share.card.open()?;
        }
        Ok(site)
    }

    pub fn health(&self) -> Result<(), BackendError> {
        self.shares.iter().try_for_each(|share| share.gpu.health())
    }

    /// How often its GPUs have had no room for a buffer. They still work after that.
    pub fn shortages(&self) -> u64 {
        self.shares.iter().map(|share| share.gpu.counters().buffers_refused).sum()
    }

    /// The shares that do not lie in the CPU's memory.
    pub fn apart(&self) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(|share| !share.card.is_on_host())
    }

    /// Their weights.
    pub fn bytes_apart(&self) -> u64 {
        self.apart().map(|share| share.weight_bytes).sum()
    }

    fn uses_cpu(&self) -> bool {
        self.places.iter().any(|&(_, index)| index == self.shares.len())
    }

    /// What to load the model on.
    pub fn devices(&self, cpu: Arc<dyn Backend>) -> Devices {
        Devices::new(self.backends(cpu, &Arc::default()), self.places.iter().copied())
    }

    /// What to compute it on. The GPUs add to `pulse` as they get on.
    pub fn backends(&self, cpu: Arc<dyn Backend>, pulse: &Arc<AtomicU64>) -> Vec<Arc<dyn Backend>> {
        let gpu = |share: &Share| Arc::new(share.gpu.with_pulse(Arc::clone(pulse))) as _;
        self.shares.iter().map(gpu).chain(self.uses_cpu().then_some(cpu)).collect()
    }

    /// For a tower or a draft model.
    pub fn first(&self) -> Arc<dyn Backend> {
        Arc::new(self.shares[0].gpu.clone())
    }

    /// Equal for two sites whose pages can stand in for each other's.
    pub fn identity(&self) -> String {
        let gpus = Vec::from_iter(self.shares.iter().map(|share| share.gpu.identity()));
        format!("{gpus:?} {:?}", self.places)
    }

    /// What the device with this index has, such as `layers 0-9 and experts`.
    fn holdings(&self, index: usize) -> String {
        let parts = || self.places.iter().filter(|(_, its)| *its == index).map(|(part, _)| *part);
        let layers = Vec::from_iter(parts().filter_map(|part| match part {
            Part::Layer(layer) => Some(layer),
            _ => None,
        }));
        let has_others_experts =
            parts().any(|part| matches!(part, Part::Experts(layer) if !layers.contains(&layer)));
        let layers = match layers[..] {
            [] if has_others_experts => return "experts".into(),
            [] => return "embeddings".into(),
            [layer] => format!("layer {layer}"),
            [first, .., last] => format!("layers {first}-{last}"),
        };
        if has_others_experts { layers + " and experts" } else { layers }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let gpu = |share: &Share| format!("{} ({})", share.card, share.card.adapter.name);
        let cpu = self.uses_cpu().then(|| "the CPU".into());
        let names = Vec::from_iter(self.shares.iter().map(gpu).chain(cpu));
        if let [name] = &names[..] {
            return f.write_str(name);
        }
        let placed = |(index, name)| format!("{} on {name}", self.holdings(index));
        f.write_str(&Vec::from_iter(names.iter().enumerate().rev().map(placed)).join(", "))
    }
}
