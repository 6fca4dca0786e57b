//! A request's `mm_processor_kwargs`, under transformers' names.

use serde_json::{Map, Value};

use crate::Limits;
use crate::error::{MediaError, Result};

/// Frames of a video unless a request asks for more: a CPU takes about a second for each.
const DEFAULT_FRAMES: usize = 64;
const MAX_COUNT: usize = i32::MAX as usize;

/// What a request changes of the model's own settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Also `min_pixels`.
    pub(crate) shortest_edge: Option<usize>,
    /// Also `max_pixels`.
    pub(crate) longest_edge: Option<usize>,
    pub(crate) splits: Option<bool>,
    pub(crate) pans: Option<bool>,
    pub(crate) min_crop_size: Option<usize>,
    pub(crate) max_crops: Option<usize>,
    pub(crate) min_crop_ratio: Option<f64>,
    pub(crate) fps: Option<f64>,
    pub(crate) frames: Option<usize>,
    pub(crate) max_frames: Option<usize>,
    pub(crate) is_low_detail: bool,
    pub(crate) limits: Limits,
}

impl Options {
    /// For OpenAI's `detail: "low"`: one view of a picture, and a small one if the model can.
    pub fn low_detail(self) -> Self {
        Self { splits: Some(false), pans: Some(false), is_low_detail: true, ..self }
    }

    /// `names` are those that the model has, with `size.x` for a key inside `size`.
    pub(super) fn parse(
        given: &Map<String, Value>,
        names: &[&str],
        limits: &Limits,
    ) -> Result<Self> {
        let mut options = Self { limits: limits.clone(), ..Self::default() };
        for (name, value) in given {
            match value {
                Value::Object(sizes) if name == "size" => {
                    for (key, value) in sizes {
                        options.set(&format!("size.{key}"), value, names)?;
                    }
                }
                _ if name == "size" && !value.is_null() => {
                    return Err(MediaError::Option("`size` must be an object".into()));
                }
                _ => options.set(name, value, names)?,
            }
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &Value, names: &[&str]) -> Result<()> {
        let must_be = |what: &str| MediaError::Option(format!("`{name}` must be {what}"));
        let flag = || value.as_bool().map(Some).ok_or_else(|| must_be("true or false"));
        let count = |most: usize| match value.as_u64() {
            Some(count) if (1..=most as u64).contains(&count) => Ok(Some(count as usize)),
            _ => Err(must_be(&format!("a whole number from 1 to {most}"))),
        };
        let positive = || match value.as_f64() {
            Some(number) if number > 0.0 => Ok(Some(number)),
            _ => Err(must_be("a number above 0")),
        };
        match names.contains(&name).then_some(name) {
            _ if value.is_null() && (name == "size" || names.contains(&name)) => {}
            Some("size.shortest_edge" | "min_pixels") => self.shortest_edge = count(MAX_COUNT)?,
            Some("size.longest_edge" | "max_pixels") => self.longest_edge = count(MAX_COUNT)?,
            Some("do_image_splitting") => self.splits = flag()?,
            Some("do_pan_and_scan") => self.pans = flag()?,
            Some("pan_and_scan_min_crop_size") => self.min_crop_size = count(MAX_COUNT)?,
            Some("pan_and_scan_max_num_crops") => self.max_crops = count(64)?,
            Some("pan_and_scan_min_ratio_to_activate") => self.min_crop_ratio = positive()?,
            Some("fps") => self.fps = positive()?,
            Some("num_frames") => self.frames = count(self.limits.video_frames)?,
            Some("max_frames") => self.max_frames = count(self.limits.video_frames)?,
            _ => {
                let name: String = name.chars().take(64).collect();
                let known = if names.is_empty() { "none".into() } else { names.join(", ") };
                let problem = format!("{name:?} is not a setting of this model, which has {known}");
                return Err(MediaError::Option(problem));
            }
        }
        Ok(())
    }

    /// The most frames to sample when the request does not say.
    pub(super) fn default_frames(&self, models_own: usize) -> usize {
        models_own.min(DEFAULT_FRAMES).min(self.limits.video_frames)
    }
}
