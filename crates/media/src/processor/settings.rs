//! A model's processor settings, from its folder or its mmproj.

use serde_json::{Value, json};
use tokenmill_formats::{Checkpoint, Folder, Metadata};

use crate::error::{MediaError, Result};

/// Laid out as in `preprocessor_config.json`. A null is the same as no value.
#[derive(Clone)]
pub(super) struct Settings(pub Value);

impl Settings {
    /// For pictures and for video.
    pub fn read(checkpoint: &Checkpoint) -> Result<[Self; 2]> {
        match checkpoint {
            Checkpoint::Folder(folder) => Self::from_folder(folder),
            Checkpoint::Gguf(gguf) => Self::from_metadata(gguf.metadata()),
        }
    }

    fn from_folder(folder: &Folder) -> Result<[Self; 2]> {
        let joined = folder.json("processor_config.json")?.unwrap_or_default();
        let part = |key: &str, file| match &joined[key] {
            Value::Null => folder.json(file),
            part => Ok(Some(part.clone())),
        };
        let image = part("image_processor", "preprocessor_config.json")?.ok_or_else(|| {
            let folder = folder.path().display();
            MediaError::Model(format!("{folder} has no preprocessor_config.json"))
        })?;
        let video = part("video_processor", "video_preprocessor_config.json")?;
        Ok([image.clone(), video.unwrap_or(image)].map(Self))
    }

    /// An mmproj records few settings; each family has its published models' for the rest.
    fn from_metadata(metadata: &Metadata) -> Result<[Self; 2]> {
        let size = |key: &str| metadata.uint(&format!("clip.vision.{key}"));
        let video = json!({
            "image_mean": metadata.floats("clip.vision.image_mean")?,
            "image_std": metadata.floats("clip.vision.image_std")?,
            "size": { "longest_edge": size("preproc_image_size")? },
        });
        let mut image = video.clone();
        image["min_pixels"] = size("image_min_pixels")?.into();
        image["max_pixels"] = size("image_max_pixels")?.into();
        Ok([image, video].map(Self))
    }

    /// `key` has dots between its levels.
    pub fn get<T>(&self, key: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Option<T>> {
        match key.split('.').fold(&self.0, |value, level| &value[level]) {
            Value::Null => Ok(None),
            value => read(value).map(Some).ok_or_else(|| {
                MediaError::Model(format!("the processor setting {key} = {value} is not supported"))
            }),
        }
    }

    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        let count = |value: &Value| u32::try_from(value.as_u64()?).ok().filter(|&count| count > 0);
        Ok(self.get(key, count)?.map(|count| count as usize))
    }

    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        self.get(key, |value| value.as_f64().filter(|&number| number > 0.0))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key, Value::as_bool)
    }

    /// Refuses any other value than `only`.
    pub fn require(&self, key: &str, only: impl Into<Value>) -> Result<()> {
        let only = only.into();
        self.get(key, |value| (*value == only).then_some(())).map(drop)
    }
}
