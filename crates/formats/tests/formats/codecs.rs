//! `codecs.gguf` holds the results of the `gguf` Python package; see `make_fixtures/codecs.py`.

use tokenmill_formats::WeightType::{self, BF16, F16, F32, Q4_0, Q4K, Q8_0};
use tokenmill_formats::{dequantize, quantize};

use crate::support::{assert_mentions, bytes_of, fixture, open, tensor};

fn encoded(ty: WeightType, values: &[f32]) -> Vec<u8> {
    let mut bytes = vec![0; ty.row_bytes(values.len())];
    quantize(ty, values, &mut bytes).unwrap();
    bytes
}

#[test]
fn decoding_gives_the_reference_bits() {
    let file = open(fixture("codecs.gguf"));
    for ty in WeightType::ALL {
        let blocks = tensor(&file, &format!("blocks.{ty}"));
        assert_eq!((blocks.weight_type(), blocks.shape()), (ty, &[2, 512][..]));
        let ours: Vec<u8> =
            blocks.read_f32().unwrap().iter().flat_map(|x| x.to_le_bytes()).collect();
        assert_eq!(ours, bytes_of(&tensor(&file, &format!("decoded.{ty}"))), "{ty}");
    }
}

#[test]
fn encoding_gives_the_reference_bytes() {
    let file = open(fixture("codecs.gguf"));
    let values = tensor(&file, "values").read_f32().unwrap();
    for ty in [F32, F16, BF16, Q8_0, Q4_0] {
        let expected = bytes_of(&tensor(&file, &format!("encoded.{ty}")));
        assert_eq!(encoded(ty, &values), expected, "{ty}");
    }
}

/// Few distinct magnitudes, as in bf16 weights, make ties common.
#[test]
fn rounding_on_bits_agrees_with_plain_arithmetic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let (range, step) = (random.i32(1..300), 2f32.powi(random.i32(-20..4)));
        let values = [(); 32].map(|()| random.i32(-range..=range) as f32 * step);
        let peak = values.into_iter().reduce(|a, b| if b.abs() > a.abs() { b } else { a }).unwrap();

        let inverse = 1.0 / (peak.abs() / 127.0);
        assert_eq!(encoded(Q8_0, &values)[2..], values.map(|x| (x * inverse).round() as i8 as u8));

        let inverse = 1.0 / (peak / -8.0);
        let levels = values.map(|x| ((x * inverse + 8.5) as u8).min(15));
        let packed: [u8; 16] = std::array::from_fn(|i| levels[i] | levels[i + 16] << 4);
        assert_eq!(encoded(Q4_0, &values)[2..], packed);
    }
}

#[test]
fn quantising_does_not_hide_a_nan() {
    let mut values = [1.0; 32];
    values[7] = f32::NAN;
    for ty in [Q8_0, Q4_0] {
        let mut decoded = [0.0; 32];
        dequantize(ty, &encoded(ty, &values), &mut decoded);
        assert!(decoded[7].is_nan(), "{ty}");
    }
}

#[test]
fn impossible_encodings_are_refused() {
    let refusal = |ty, values, bytes| quantize(ty, &vec![0.0; values], &mut vec![0; bytes]);
    assert_mentions(refusal(Q4K, 256, 144).unwrap_err(), &["Q4_K", "Q8_0"]);
    assert_mentions(refusal(Q8_0, 40, 34).unwrap_err(), &["40 values", "blocks of 32"]);
    assert_mentions(refusal(Q4_0, 32, 17).unwrap_err(), &["18 bytes, not 17"]);
}
