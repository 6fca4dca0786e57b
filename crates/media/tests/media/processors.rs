//! Processors with the published models' settings, against transformers' stored results.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, from_value, json};
use tokenmill_formats::Checkpoint;
use tokenmill_media::{Bitmap, Chunk, Image, Limits, MediaError, Modality, Piece, Processor, Rgb};
use tokenmill_model::{LoadOptions, Tower};
use tokenmill_tokenizer::Tokenizer;

use crate::videos::{LOSSLESS, film, has_ffmpeg};

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(path)
}

fn expected() -> Value {
    serde_json::from_slice(&fs::read(fixture("processors/expected.json")).unwrap()).unwrap()
}

struct Model {
    processor: Processor,
    tokenizer: Tokenizer,
}

impl Model {
    fn published(family: &str) -> Self {
        Self::with(family, &expected()["settings"][family]).unwrap()
    }

    /// A tiny checkpoint's vocabulary, with the published tower's sizes.
    fn with(family: &str, settings: &Value) -> Result<Self, MediaError> {
        let (source, folder) = (fixture(family).join("hf"), tempfile::tempdir().unwrap());
        for file in ["config.json", "model.safetensors"] {
            fs::copy(source.join(file), folder.path().join(file)).unwrap();
        }
        fs::write(folder.path().join("processor_config.json"), settings.to_string()).unwrap();
        let tiny = Checkpoint::open(&source).unwrap();
        let mut tower = Tower::outline(&tiny, &LoadOptions::default()).unwrap().unwrap();
        (tower.input_size, tower.patch_size, tower.merge_size) = match family {
            "idefics3" => (Some([512; 2]), 16, 4),
            "gemma3-vision" => (Some([896; 2]), 14, 4),
            _ => (None, 16, 2),
        };
        tower.work_bytes_per_row = 4 * (7 * 1152 + 2 * 4304) * size_of::<f32>();
        let tokenizer = Tokenizer::from_checkpoint(&tiny).unwrap();
        let processor = Processor::new(&Checkpoint::open(folder.path())?, &tower, &tokenizer)?;
        Ok(Self { processor, tokenizer })
    }

    fn lay_out(
        &self,
        bitmap: &Bitmap,
        given: &Value,
    ) -> Result<(Vec<u32>, Vec<Chunk>), MediaError> {
        let options = self.processor.options(given.as_object().unwrap(), &Limits::default())?;
        let (mut texts, mut chunks) = (Vec::new(), Vec::new());
        for piece in self.processor.pieces(bitmap, &options)? {
            match piece {
                Piece::Text(text) => texts.push(text),
                Piece::Chunk(chunk) => {
                    let placeholder = self.tokenizer.token_bytes(chunk.placeholder);
                    texts.push(String::from_utf8_lossy(placeholder).repeat(chunk.tokens));
                    chunks.push(chunk);
                }
            }
        }
        Ok((self.tokenizer.encode(&texts.concat(), false).unwrap(), chunks))
    }

    /// Checks the ids and the shapes, and gives each chunk's values.
    fn run(&self, bitmap: &Bitmap, case: &Value) -> Vec<Vec<f32>> {
        let (ids, chunks) = self.lay_out(bitmap, &case["options"]).unwrap();
        let runs = ids.chunk_by(|a, b| a == b).map(|run| json!([run[0], run.len()]));
        assert_eq!(runs.collect::<Value>(), case["runs"], "{}", name(case));
        let check = |chunk: &Chunk| {
            let input = chunk.input().unwrap();
            let [frames, height, width] = input.size;
            assert_eq!(json!([chunks.len(), frames, 3, height, width]), case["shape"]);
            assert!(chunk.grid.is_none_or(|grid| grid == [height / 32, width / 32]));
            input.values
        };
        chunks.iter().map(check).collect()
    }
}

fn name(case: &Value) -> String {
    format!("{} {} {} {}", case["family"], case["size"], case["options"], case["video"])
}

fn cases(are_videos: bool) -> impl Iterator<Item = (Model, [usize; 2], Value)> {
    let cases: Vec<Value> = from_value(expected()["cases"].take()).unwrap();
    cases.into_iter().filter(move |case| case["video"].is_array() == are_videos).map(|case| {
        let model = Model::published(case["family"].as_str().unwrap());
        (model, from_value(case["size"].clone()).unwrap(), case)
    })
}

fn picture(size: [usize; 2], bytes: Vec<u8>) -> Bitmap {
    Bitmap::Image(Image::from_pixels(Rgb::new(size, bytes).unwrap(), &Limits::default()).unwrap())
}

fn draw([height, width]: [usize; 2]) -> Bitmap {
    let pixel = |at: usize| {
        let (y, x) = (at / width, at % width);
        [x * 3 + y, (x / 7 + y / 5) % 2 * 255, x * x + y * y * 3 + x * y].map(|n| n as u8)
    };
    picture([height, width], (0..height * width).map(pixel).collect::<Vec<_>>().into_flattened())
}

#[test]
fn pictures_give_transformers_ids_and_pillows_bits() {
    let checksum = |values: &Vec<f32>| {
        let terms = values.iter().zip(1..).map(|(value, at)| u64::from(value.to_bits()) * at);
        terms.fold(0, u64::wrapping_add)
    };
    for (model, size, case) in cases(false) {
        let checksums: Value = model.run(&draw(size), &case).iter().map(checksum).collect();
        assert_eq!(checksums, case["checksums"], "{}", name(&case));
    }
}

#[test]
fn videos_give_transformers_ids_and_frames() {
    if !has_ffmpeg() {
        return;
    }
    for (model, size, case) in cases(true) {
        let bytes = film(size, from_value(case["video"].clone()).unwrap(), LOSSLESS);
        let video = Bitmap::decode(Modality::Video, bytes.into(), &Limits::default()).unwrap();
        let [_, _, _, height, width]: [usize; 5] = from_value(case["shape"].clone()).unwrap();
        let colours: Vec<f32> = from_value(case["colours"].clone()).unwrap();
        let values = model.run(&video, &case).concat();
        for (found, colour) in values.iter().step_by(height * width).zip(colours) {
            assert!((found - colour).abs() < 1e-4, "{found} for {colour} in {}", name(&case));
        }
    }
}

#[test]
fn chunks_that_differ_have_different_digests() {
    let mut dot = vec![0; 3 * 600 * 300];
    dot[1000] = 1;
    let plain = |size| picture(size, vec![0; dot.len()]);
    let bitmaps = [plain([600, 300]), plain([300, 600]), picture([600, 300], dot.clone())];
    for (family, first, second) in [
        ("idefics3", json!({}), json!({ "size": { "longest_edge": 1024 } })),
        ("qwen3_vl", json!({}), json!({ "max_pixels": 4096 })),
        ("gemma3-vision", json!({ "do_pan_and_scan": true }), Value::Null),
    ] {
        let (model, mut seen) = (Model::published(family), HashSet::new());
        for options in [first, second].iter().filter(|options| options.is_object()) {
            for bitmap in &bitmaps {
                let (_, chunks) = model.lay_out(bitmap, options).unwrap();
                assert!(chunks.iter().all(|chunk| seen.insert(chunk.digest)), "{family}");
                assert_eq!(model.lay_out(bitmap, options).unwrap().1[0].digest, chunks[0].digest);
            }
        }
    }
}

#[test]
fn bad_options_and_shapes_are_refused_by_name() {
    for (family, size, options, words) in [
        ("idefics3", [8, 8], json!({ "max_pixels": 9 }), "\"max_pixels\" is not a setting"),
        ("idefics3", [8, 8], json!({ "size": { "height": 9 } }), "\"size.height\" is not"),
        ("idefics3", [8, 8], json!({ "size": { "longest_edge": 4097 } }), "at most 4096"),
        ("idefics3", [8, 8], json!({ "do_image_splitting": 0 }), "true or false"),
        ("idefics3", [8, 8], json!({ "num_frames": 257 }), "from 1 to 256"),
        ("gemma3-vision", [8, 8], json!({ "fps": 1 }), "\"fps\" is not a setting"),
        ("qwen3_vl", [8, 8], json!({ "fps": 0 }), "`fps` must be a number above 0"),
        ("qwen3_vl", [8, 8], json!({ "min_pixels": 9, "max_pixels": 8 }), "must not be above"),
        ("qwen3_vl", [8, 8], json!({ "size": 512 }), "`size` must be an object"),
        ("qwen3_vl", [8, 8], json!({ "min_pixels": 1 << 23 }), "1024 MiB of the encoder's memory"),
        ("qwen3_vl", [8, 8], json!({ "min_pixels": i32::MAX }), "one picture or video is 16384"),
        ("qwen3_vl", [1, 201], json!({}), "200 times the other"),
    ] {
        let error = Model::published(family).lay_out(&draw(size), &options).unwrap_err();
        assert!(error.is_clients() && error.to_string().contains(words), "{error}");
    }
    assert!(!Model::published("gemma3-vision").processor.accepts(Modality::Video));
}

#[test]
fn a_processor_setting_that_would_be_ignored_stops_the_load() {
    for (key, value) in
        [("resample", json!(0)), ("do_resize", json!(false)), ("image_std", json!(0))]
    {
        let settings = json!({ "image_processor": { key: value } });
        let error = Model::with("idefics3", &settings).err().expect("a refusal");
        assert!(!error.is_clients() && error.to_string().contains(key), "{error}");
    }
}
