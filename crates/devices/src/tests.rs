use tokenmill_model::{Footprint, PAGE_TOKENS, Part, PartSize};

use crate::plan::copies;
use crate::{Choice, Needs, Request, Shortage};

/// Four layers of 100 bytes with 20 of cache, between ends of 50, and 10 to work in: 590 in all.
fn needs(expert_bytes: usize) -> Needs {
    let size = |part, weight_bytes, page| PartSize { part, weight_bytes, page_bytes: [page, 0, 0] };
    let layer = |it| [size(Part::Layer(it), 100, 10), size(Part::Experts(it), expert_bytes, 0)];
    let mut parts = vec![size(Part::Input, 50, 0)];
    parts.extend((0..4).flat_map(layer).filter(|size| size.weight_bytes > 0));
    parts.push(size(Part::Output, 50, 0));
    let footprint = Footprint { page_bytes: [40, 0, 0], ..Footprint::default() };
    Needs { parts, footprint, tokens: 2 * PAGE_TOKENS, working_bytes: 10, ..Needs::default() }
}

/// Each copy as a letter for each part: the number of its GPU, or `c`.
fn plan(request: Request, needs: &Needs, rooms: &[u64]) -> Vec<String> {
    let spell = |layout: crate::plan::Layout| {
        let letter =
            |slot: &Option<usize>| slot.map_or("c".into(), |it| layout.gpus[it].to_string());
        layout.slots.iter().map(letter).collect()
    };
    copies(&request, needs, rooms).into_iter().map(spell).collect()
}

#[test]
fn every_gpu_that_holds_the_model_gets_a_copy() {
    let (all, dense) = (Request::default(), needs(0));
    assert_eq!(plan(all, &dense, &[590]), ["000000"]);
    assert_eq!(plan(all, &dense, &[589]), [""; 0]);
    assert_eq!(plan(all, &dense, &[600, 300, 900]), ["222222", "000000"]);
    assert_eq!(plan(Request { most_copies: Some(1), ..all }, &dense, &[600, 600]), ["000000"]);
}

#[test]
fn a_larger_model_is_spread_evenly_over_as_few_gpus_as_hold_it() {
    let (all, dense) = (Request::default(), needs(0));
    assert_eq!(plan(all, &dense, &[550; 3]), ["111000"]);
    assert_eq!(plan(all, &dense, &[300; 4]), ["111000", "333222"]);
    assert_eq!(plan(all, &dense, &[200, 500]), ["001111"]);
    assert_eq!(plan(all, &needs(100), &[600, 600]), ["1111100000"]);
}

#[test]
fn the_cpu_takes_the_first_layers_or_the_experts_of_one_copy() {
    let layers = |count| Request { gpu_layers: Some(count), ..Request::default() };
    assert_eq!(plan(layers(1), &needs(0), &[900, 900]), ["cccc00"]);
    assert_eq!(plan(layers(4), &needs(0), &[900, 900]), ["000000", "111111"]);
    assert_eq!(plan(layers(99), &needs(0), &[900]), ["000000"]);
    assert_eq!(
        plan(Request { cpu_experts: true, ..layers(3) }, &needs(999), &[420]),
        ["ccc0c0c0c0"]
    );
}

#[test]
fn a_draft_model_goes_with_each_copy_and_a_tower_with_the_first() {
    let needs = Needs { beside_bytes: 5, tower_bytes: 100, ..needs(0) };
    let count = |rooms| plan(Request::default(), &needs, rooms).len();
    assert_eq!([&[695, 595][..], &[695, 594], &[694]].map(count), [2, 1, 0]);
}

#[test]
fn a_shortage_says_what_would_fit() {
    let shortage = |experts, room| {
        Shortage::new(&Request::default(), &needs(experts), vec![("gpu:0".into(), room)])
    };
    let advice = |it: Shortage| (it.gpu_layers, it.fits_with_cpu_experts);
    assert_eq!(advice(shortage(0, 589)), (Some(3), false));
    assert_eq!(advice(shortage(0, 179)), (None, false));
    assert_eq!(advice(shortage(200, 590)), (Some(1), true));
    assert_eq!(
        shortage(0, 300).to_string(),
        "the model needs 590 B of GPU memory with a context of 64 tokens, and may use 300 B on gpu:0"
    );
}

#[test]
fn devices_are_spelt_as_they_print() {
    for text in ["auto", "cpu", "gpu", "gpu:12"] {
        assert_eq!(text.to_uppercase().parse::<Choice>().unwrap().to_string(), text);
    }
    for text in ["", "gpu:", "gpu:-1", "gpu:x", "cpu:0", "cuda"] {
        assert!(text.parse::<Choice>().is_err(), "{text}");
    }
}
