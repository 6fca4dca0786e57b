use tokenmill_model::{Layout, Memory};

use super::*;

const PAGE_BYTES: u64 = 1000 * PAGE_TOKENS as u64;
const DEMAND: Demand = Demand {
    context: None,
    cache_bytes: None,
    trained_context: 10 * PAGE_TOKENS,
    max_context: 10 * PAGE_TOKENS,
    footprints: [footprint(None, [PAGE_BYTES as usize, 0, 0]), footprint(None, [0; 3])],
    has_media: false,
    replicas: 1,
};

const fn footprint(window: Option<usize>, page_bytes: [usize; 3]) -> Footprint {
    Footprint { layout: Layout { window, is_recurrent: page_bytes[2] > 0 }, page_bytes }
}

/// Memory whose half holds `pages` pages and a little more.
fn budget(context: Option<usize>, pages: u64) -> Result<Budget> {
    Budget::new(Demand { context, ..DEMAND }, Room::alone(Some(2 * (pages * PAGE_BYTES + 1000))))
}

#[test]
fn the_default_context_is_the_trained_one_or_what_fits() {
    for (pages, context) in [(50, 10), (3, 3)] {
        let budget = budget(None, pages).unwrap();
        assert_eq!(budget.context, context * PAGE_TOKENS);
        assert_eq!(budget.cache_tokens, pages as usize * PAGE_TOKENS);
    }
}

#[test]
fn a_requested_context_is_kept_or_refused() {
    let error = |requested, pages| budget(requested, pages).unwrap_err().to_string();
    let fitting = 3 * PAGE_TOKENS;
    assert_eq!(budget(Some(fitting), 3).unwrap().context, fitting);
    assert!(error(Some(fitting + 1), 3).contains(&format!("use --ctx {fitting} or less")));
    assert!(error(Some(10 * PAGE_TOKENS + 1), 50).contains("trained for"));
    assert!(error(None, 0).contains("Free some memory"));
}

#[test]
fn a_requested_size_is_rounded_down_and_must_be_free() {
    let tokens = |bytes, available| {
        let budget =
            Budget::new(Demand { cache_bytes: Some(bytes), ..DEMAND }, Room::alone(available));
        budget.ok().map(|budget| budget.cache_tokens)
    };
    assert_eq!(tokens(4 * PAGE_BYTES - 1, None), Some(3 * PAGE_TOKENS));
    assert_eq!(tokens(4 * PAGE_BYTES, Some(4 * PAGE_BYTES)), Some(4 * PAGE_TOKENS));
    assert_eq!(tokens(4 * PAGE_BYTES, Some(4 * PAGE_BYTES - 1)), None);
    assert_eq!(tokens(PAGE_BYTES - 1, None), None);
}

#[test]
fn a_shared_cache_takes_its_share_or_its_context_and_never_more_than_is_left() {
    let pages = |models, limit: Option<u64>, weights: u64, context| {
        let limit = limit.map(|pages| pages * PAGE_BYTES);
        // A quarter is the program's, which leaves 24 pages.
        let allowance =
            Sharing { models, limit, transfer_bytes: 0 }.within(Some(32 * PAGE_BYTES)).unwrap();
        let demand = Demand { context, ..DEMAND };
        let room = Room::shared(allowance, weights * PAGE_BYTES, demand).ok()?;
        Some(Budget::new(demand, room).ok()?.cache_tokens / PAGE_TOKENS)
    };
    assert_eq!([2, 3, 50].map(|models| pages(models, None, 1, None)), [6, 4, 3].map(Some));
    assert_eq!(pages(2, Some(1000), 1, None), Some(6));
    assert_eq!(pages(1, Some(12), 1, None), Some(8));
    assert_eq!(pages(2, None, 1, Some(8 * PAGE_TOKENS)), Some(8));
    assert_eq!(pages(2, None, 22, None), Some(2));
    assert_eq!(pages(2, None, 22, Some(8 * PAGE_TOKENS)), None);
    assert_eq!(pages(2, None, 25, None), None);
}

#[test]
fn the_program_and_transfers_come_out_of_the_limit() {
    let for_models = |limit: u64, transfers: u64| {
        let sharing =
            Sharing { models: 1, limit: Some(limit << 20), transfer_bytes: transfers << 20 };
        sharing.within(None).unwrap().total >> 20
    };
    assert_eq!([100, 1000, 10_000].map(|limit| for_models(limit, 0)), [75, 872, 9000]);
    assert_eq!([100, 1000].map(|limit| for_models(limit, 100)), [0, 772]);
}

#[test]
fn every_division_holds_a_context_and_stays_within_the_budget() {
    let kinds = [
        footprint(None, [0; 3]),
        footprint(None, [400_000, 0, 23_000_000]),
        footprint(Some(1024), [650_000, 3_800_000, 0]),
        footprint(Some(4096), [0, 4_000_000, 0]),
        footprint(Some(1 << 18), [0, 4_000_000, 0]),
    ];
    let (trained_context, max_context, mut served) = (1 << 17, 1 << 17, 0);
    for footprints in kinds[1..].iter().flat_map(|&own| kinds.map(|draft| [own, draft])) {
        for (bytes, context) in (24..36)
            .flat_map(|it| [None, Some(100), Some(50_000)].map(|context| (1 << it, context)))
        {
            let demand = Demand {
                context,
                cache_bytes: Some(bytes),
                trained_context,
                max_context,
                footprints,
                has_media: false,
                replicas: 1 + bytes.ilog2() as usize % 3,
            };
            let Ok(budget) = Budget::new(demand, Room::alone(None)) else {
                assert!(demand.bytes_for(context.unwrap_or(1), 0) > bytes);
                continue;
            };
            assert!(budget.bytes(footprints).iter().sum::<u64>() <= bytes);
            for footprint in footprints {
                let memory = Memory::with_layout(footprint.layout, budget.capacity(footprint));
                assert!(memory.max_len() >= budget.context && budget.context > 0);
            }
            served += 1;
        }
    }
    assert!(served > 400, "{served}");
}

#[test]
fn a_long_context_costs_only_its_full_layers_and_a_window() {
    let footprints = [footprint(Some(1024), [100_000, 500_000, 0]), footprint(None, [0; 3])];
    let demand = Demand { footprints, ..DEMAND };
    assert_eq!(demand.bytes_for(1 << 17, 0), 4096 * 100_000 + 42 * 500_000);
}

#[test]
fn replicas_divide_the_cache_and_each_holds_a_context() {
    let budget = |context, pages| {
        let cache_bytes = Some(pages * PAGE_BYTES);
        Budget::new(Demand { context, cache_bytes, replicas: 3, ..DEMAND }, Room::alone(None))
    };
    let divided = budget(None, 14).unwrap();
    assert_eq!([divided.context, divided.cache_tokens], [4 * PAGE_TOKENS; 2]);
    assert_eq!(divided.bytes(DEMAND.footprints), [12 * PAGE_BYTES, 0, 0]);
    for (context, pages) in [(Some(5 * PAGE_TOKENS), 14), (None, 2)] {
        let error = budget(context, pages).unwrap_err().to_string();
        assert!(error.contains("for 3 replicas") && error.contains("lower --replicas"), "{error}");
    }
}

#[test]
fn encoded_media_takes_an_eighth_unless_the_context_needs_it() {
    let shares = |context| {
        let demand =
            Demand { context, has_media: true, cache_bytes: Some(8 * PAGE_BYTES), ..DEMAND };
        let budget = Budget::new(demand, Room::alone(None)).unwrap();
        (budget.cache_tokens / PAGE_TOKENS, budget.media_bytes)
    };
    assert_eq!([None, Some(8 * PAGE_TOKENS)].map(shares), [(7, PAGE_BYTES), (8, 0)]);
}
