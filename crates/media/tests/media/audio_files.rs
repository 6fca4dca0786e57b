//! Sound files of every kind, whole and damaged.

use std::f64::consts::TAU;
use std::path::Path;

use tokenmill_media::{Audio, Bitmap, Limits, MediaError, Modality};

fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/qwen2_audio");
    std::fs::read(folder.join(name)).unwrap()
}

fn open(bytes: &[u8], limits: &Limits) -> Result<Audio, MediaError> {
    match Bitmap::decode(Modality::Audio, bytes.into(), limits)? {
        Bitmap::Audio(audio) => Ok(audio),
        other => panic!("taken for {:?}", other.modality()),
    }
}

fn decode(bytes: &[u8]) -> Result<Vec<f32>, MediaError> {
    open(bytes, &Limits::default())?.samples()
}

#[track_caller]
fn assert_refused(bytes: &[u8], reason: &str) {
    let error = decode(bytes).map(|samples| samples.len()).unwrap_err();
    assert!(error.is_clients() && error.to_string().contains(reason), "{error}");
}

const PCM: u16 = 1;
const FLOAT: u16 = 3;

fn wav([encoding, channels, bits]: [u16; 3], rate: u32, data: &[u8]) -> Vec<u8> {
    let (block, length) = (channels * bits / 8, data.len() as u32);
    let parts: [&[u8]; 12] = [
        b"RIFF",
        &(length + 36).to_le_bytes(),
        b"WAVEfmt \x10\0\0\0",
        &encoding.to_le_bytes(),
        &channels.to_le_bytes(),
        &rate.to_le_bytes(),
        &(rate * u32::from(block)).to_le_bytes(),
        &block.to_le_bytes(),
        &bits.to_le_bytes(),
        b"data",
        &length.to_le_bytes(),
        data,
    ];
    parts.concat()
}

fn float_wav(rate: u32, samples: impl IntoIterator<Item = f32>) -> Vec<u8> {
    wav([FLOAT, 1, 32], rate, &samples.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())
}

/// A quarter of a second that fades in and out, so that it has no other frequencies.
fn tone(hertz: f64, rate: u32) -> impl Iterator<Item = f32> {
    (0..rate.div_ceil(4)).map(move |index| {
        let time = f64::from(index) / f64::from(rate);
        ((TAU * hertz * time).sin() * (TAU * 2.0 * time).sin().powi(2)) as f32
    })
}

fn worst_error(found: &[f32], expected: impl IntoIterator<Item = f32>) -> f32 {
    found.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn every_rate_gives_the_same_tone_at_the_same_time() {
    for rate in [1000, 8000, 11_025, 16_000, 22_050, 22_255, 44_100, 44_101, 48_000, 384_000] {
        let hertz = f64::from(rate.min(16_000)) * 0.4;
        let samples = decode(&float_wav(rate, tone(hertz, rate))).unwrap();
        assert!((4000..=4002).contains(&samples.len()), "{rate}: {}", samples.len());
        let error = worst_error(&samples, tone(hertz, 16_000));
        assert!(error < 1e-3, "{rate}: {error}");
    }
}

#[test]
fn what_is_too_high_is_removed_rather_than_folded_down() {
    let samples = decode(&float_wav(44_100, tone(8300.0, 44_100))).unwrap();
    assert!(worst_error(&samples, [0.0; 4000]) < 1e-4);
}

#[test]
fn every_depth_has_one_scale_and_channels_are_averaged() {
    let cases: [([u16; 3], &[u8]); 7] = [
        ([PCM, 1, 8], &[0xc0]),
        ([PCM, 1, 16], &[0, 0x40]),
        ([PCM, 1, 24], &[0, 0, 0x40]),
        ([PCM, 1, 32], &[0, 0, 0, 0x40]),
        ([FLOAT, 1, 64], &0.5f64.to_le_bytes()),
        ([PCM, 2, 16], &[0, 0x20, 0, 0x60]),
        ([PCM, 6, 8], &[0xe0, 0xe0, 0x80, 0xe0, 0x80, 0xe0]),
    ];
    for (format, data) in cases {
        assert_eq!(decode(&wav(format, 16_000, &data.repeat(3))).unwrap(), [0.5; 3], "{format:?}");
    }
}

#[test]
fn ffmpegs_mp3_and_flac_give_the_sound_that_they_were_made_of() {
    let original = decode(&fixture("word.wav")).unwrap();
    let energy = |samples: &[f32]| samples.iter().map(|it| it * it).sum::<f32>();
    for (name, most) in [("word.flac", 1e-4), ("word.mp3", 5e-3)] {
        let samples = decode(&fixture(name)).unwrap();
        assert!(samples.len().abs_diff(original.len()) <= 1, "{name}: {}", samples.len());
        let errors: Vec<_> = samples.iter().zip(&original).map(|(a, b)| a - b).collect();
        let error = energy(&errors) / energy(&original);
        assert!(error < most, "{name}: {error}");
    }
}

#[test]
fn tags_and_a_length_that_was_not_known_change_nothing() {
    let tag = [&b"ID3\x04\0\0\0\0\x01\x02"[..], &[0xff; 130]].concat();
    let ape = [&b"APETAGEX\xd0\x07\0\0\xf0\x03\0\0\0\0\0\0\0\0\0\x80"[..], &[0; 8]].concat();
    // Its cover picture happens to look like frames of MP3.
    let ape = [&ape[..], &b"\xff\xfb\x90\xc0".repeat(244), &ape].concat();
    for name in ["word.mp3", "word.flac"] {
        let tagged = [&tag[..], &fixture(name), &ape, b"TAG", &[b' '; 125]].concat();
        assert_eq!(decode(&tagged), decode(&fixture(name)));
    }
    let plain = float_wav(16_000, [0.25; 2000]);
    let noted =
        [&plain[..36], b"LIST\x05\0\0\0INFO?\0", &plain[36..], b"note\x02\0\0\0hi"].concat();
    assert_eq!(decode(&noted).unwrap(), [0.25; 2000]);
    for unknown in [0x7fff_f000, 0x8000_0000, u32::MAX] {
        let piped = [&plain[..40], &unknown.to_le_bytes(), &plain[44..]].concat();
        assert_eq!(decode(&piped).unwrap(), [0.25; 2000]);
    }
}

#[test]
fn joined_mp3_files_are_heard_to_the_end() {
    let once = fixture("word.mp3");
    assert!(decode(&once.repeat(2)).unwrap().len() >= 2 * decode(&once).unwrap().len());
}

#[test]
fn a_file_that_is_cut_off_is_refused() {
    // The last frame of an MP3 may be missing, and these take 418 bytes.
    for (name, slack) in [("word.wav", 0), ("word.flac", 0), ("word.mp3", 420)] {
        let bytes = fixture(name);
        let end = bytes.len() - slack;
        for length in (0..100).chain((100..end).step_by(211)).chain([end - 1]) {
            let opened = open(&bytes[..length], &Limits::default());
            assert!(opened.is_err_and(|error| error.is_clients()), "{name} at {length}");
        }
        assert_refused(&bytes[..bytes.len() * 3 / 4], "cut off");
    }
}

#[test]
fn what_is_no_sound_is_refused() {
    assert_refused(b"", "is empty");
    assert_refused(b"\x89PNG\r\n\x1a\n", "not a WAV, MP3 or FLAC");
    assert_refused(b"RIFF\x04\0\0\0WEBP", "not a WAV, MP3 or FLAC");
    assert_refused(&float_wav(16_000, []), "no sound");
    assert_refused(&wav([0x55, 1, 16], 16_000, &[0; 2]), "unsupported encoding");
    assert_refused(&wav([PCM, 0, 16], 16_000, &[0; 2]), "the audio");
    for sample in [f32::NAN, f32::NEG_INFINITY, 1e30] {
        assert_refused(&float_wav(8000, [0.0, sample]), "not finite");
    }
    for rate in [0, 1, 999, 384_001, 1 << 29] {
        assert_refused(&float_wav(rate, [0.0; 9]), &format!("a rate of {rate} Hz"));
    }
}

#[test]
fn the_length_is_limited_whatever_the_header_says() {
    let silence = |samples| wav([PCM, 1, 8], 1000, &vec![0x80; samples]);
    let seconds = |bytes: Vec<u8>| {
        let limits = Limits { audio_seconds: 1, ..Limits::default() };
        open(&bytes, &limits).map(|audio| audio.seconds()).map_err(|it| it.to_string())
    };
    let too_long = Err("the audio is longer than the limit of 1 seconds".into());
    assert_eq!(seconds(silence(1000)), Ok(1.0));
    assert_eq!(seconds(silence(1001)), too_long);
    // FLAC's count of samples, where 0 is unknown.
    let stating = |count: u32| {
        let mut bytes = fixture("long.flac");
        bytes[22..26].copy_from_slice(&count.to_be_bytes());
        bytes
    };
    assert_eq!(decode(&stating(0)).unwrap(), decode(&fixture("long.flac")).unwrap());
    assert_eq!(seconds(stating(0)), too_long);
    assert_eq!(seconds(stating(5)), too_long);
    assert_refused(&stating(16_000 * 36_000), "limit of 1800 seconds");
    assert_refused(&stating(16_000 * 600), "of 600.00 seconds");
}

#[test]
fn damage_gives_finite_samples_or_a_clients_error() {
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["word.wav", "word.flac", "word.mp3"] {
        let whole = fixture(name);
        for round in 0..24 {
            let mut bytes = whole.clone();
            bytes[random.usize(..if round % 2 == 0 { 48 } else { whole.len() })] = random.u8(..);
            match decode(&bytes) {
                Ok(samples) => assert!(samples.iter().all(|sample| sample.is_finite())),
                Err(error) => assert!(error.is_clients(), "{name}: {error}"),
            }
        }
    }
}
