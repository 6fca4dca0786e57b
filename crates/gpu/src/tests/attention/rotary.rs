use tokenmill_backend::{Pairing, Rotary};

use super::agrees;
use crate::tests::{buffer, random};

#[test]
fn heads_turn_as_on_the_cpu_even_at_far_positions() {
    let positions = [[0, 0, 0], [1, 2, 3], [4095, 7, 100], [131_071, 9, 9], [4_000_000, 1, 0]];
    for pairing in [Pairing::Halves, Pairing::Adjacent] {
        for (head_size, pairs, has_axes) in [(64, 32, false), (20, 5, false), (24, 12, true)] {
            let frequencies =
                (0..pairs).map(|pair| 1e4f32.powf(-f32::from(pair) / f32::from(pairs)));
            let axes = (0..pairs).filter(|_| has_axes).map(|pair| pair % 3).collect::<Vec<u8>>();
            let rotary = Rotary {
                head_size,
                frequencies: frequencies.collect(),
                axes,
                magnitude: 1.2,
                pairing,
            };
            agrees(&format!("{rotary:?}"), 1e-6, |_, executor| {
                let (width, mut angles) = (3 * head_size, executor.buffer());
                let mut heads = buffer(executor, &random(1, positions.len() * width), width);
                executor.rotary_angles(&rotary, &positions, &mut angles);
                executor.rotate(&rotary, &angles, &mut heads);
                executor.read(&heads).unwrap().to_vec()
            });
        }
    }
}
