//! Picture files, against what Pillow and transformers make of them.

use std::fs;
use std::path::{Path, PathBuf};

use tokenmill_media::{Image, Limits, MediaError, Rgb};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/processors/files")
}

fn read(name: &str) -> Vec<u8> {
    fs::read(folder().join(name)).unwrap()
}

fn names() -> Vec<String> {
    let names = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().file_name());
    let names = names.map(|name| name.into_string().unwrap());
    let names: Vec<_> = names.filter(|name| !name.ends_with(".ppm")).collect();
    assert_eq!(names.len(), 26);
    names
}

fn decode(bytes: &[u8]) -> Result<Rgb, MediaError> {
    let image = Image::open(bytes.into(), &Limits::default())?;
    let pixels = image.pixels()?;
    assert_eq!(pixels.size(), image.size());
    Ok(pixels)
}

/// The error from reading no more than the header.
fn refusal(bytes: &[u8]) -> String {
    let error = Image::open(bytes.into(), &Limits::default()).err().expect("a refusal");
    assert!(error.is_clients());
    error.to_string()
}

#[test]
fn every_format_colour_type_and_orientation_decodes_as_in_pillow() {
    let mut wrong = Vec::new();
    for name in names() {
        let pixels = decode(&read(&name)).unwrap();
        let [height, width] = pixels.size();
        let expected = read(&format!("{name}.ppm"));
        let header = format!("P6\n{width} {height}\n255\n");
        let expected = expected.strip_prefix(header.as_bytes()).expect(&name);
        let errors = pixels.bytes().iter().zip(expected).map(|(a, b)| a.abs_diff(*b));
        let worst = errors.max().unwrap();
        // The JPEG standard leaves the rounding to the decoder.
        if worst > if name.ends_with(".jpg") { 4 } else { 0 } {
            wrong.push((name, worst));
        }
    }
    assert_eq!(wrong, []);
}

#[test]
fn a_file_cut_anywhere_is_refused_or_has_lost_nothing() {
    for name in names() {
        let bytes = read(&name);
        let whole = decode(&bytes).unwrap();
        for length in 0..bytes.len() {
            match decode(&bytes[..length]) {
                Ok(pixels) => assert!(pixels == whole, "{name} cut at {length}"),
                Err(error) => assert!(error.is_clients(), "{name}: {error}"),
            }
        }
    }
    for name in ["rgb.png", "baseline.jpg", "lossy.webp"] {
        let bytes = read(name);
        assert!(refusal(&bytes[..bytes.len() - 20]).contains("cut short"), "{name}");
    }
}

#[test]
fn damaged_bytes_cause_no_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let limits = Limits { pixels: 10_000, ..Limits::default() };
    for name in names() {
        for _ in 0..50 {
            let mut bytes = read(&name);
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let pixels = Image::open(bytes.into(), &limits).and_then(|image| image.pixels());
            assert!(pixels.err().is_none_or(|error| error.is_clients()), "{name} at {at}");
        }
    }
}

#[test]
fn other_files_are_refused() {
    for bytes in [&b""[..], b"<svg/>", b"RIFF\0\0\0\0WAVEfmt ", &read("rgb.png.ppm")] {
        assert_eq!(refusal(bytes), "the picture is not a PNG, JPEG, WebP or GIF file");
    }
}

#[test]
fn a_small_file_of_a_huge_picture_is_refused_by_its_header() {
    let mut gif = read("palette.gif");
    gif[6..10].copy_from_slice(&[0x30, 0x75, 0x30, 0x75]);
    let mut jpeg = read("baseline.jpg");
    let frame = jpeg.windows(2).position(|pair| pair == [0xFF, 0xC0]).unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[0x75, 0x30, 0x75, 0x30]);
    for bytes in [gif, jpeg] {
        let message = "the picture is 30000 x 30000 pixels; the limit is 67108864 pixels in all";
        assert_eq!(refusal(&bytes), message);
    }
    let with_limit = |name, pixels| {
        Image::open(read(name).into(), &Limits { pixels, ..Limits::default() }).is_ok()
    };
    for name in ["rgb.png", "lossy.webp"] {
        assert_eq!([with_limit(name, 24 * 40), with_limit(name, 24 * 40 - 1)], [true, false]);
    }
}

#[test]
fn a_jpeg_may_have_a_trailer_but_not_endless_scans() {
    let bytes = read("progressive.jpg");
    assert!(decode(&[&bytes[..], b"a motion photo's video"].concat()).is_ok());
    let last_scan = bytes.windows(2).rposition(|pair| pair == [0xFF, 0xDA]).unwrap();
    let scans = bytes[last_scan..bytes.len() - 2].repeat(200);
    let endless = [&bytes[..last_scan], &scans, &[0xFF, 0xD9]].concat();
    assert!(refusal(&endless).contains("more than 100 scans"));
}
