//! Video, through FFmpeg's programs.

mod ends;
mod probe;
mod program;
mod stream;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use self::probe::Listing;
use self::program::Run;
pub use self::stream::FrameStream;
use crate::Limits;
use crate::error::{MediaError, Result};
use crate::image::{Rgb, check_size, turned_size};

/// A video file whose frames have been listed but not decoded.
#[derive(Clone)]
pub struct Video {
    bytes: Arc<[u8]>,
    listing: Arc<Listing>,
    limits: Limits,
    programs: Option<Arc<Path>>,
    pub(crate) digest: [u8; 32],
}

impl Video {
    pub fn open(bytes: Arc<[u8]>, limits: &Limits) -> Result<Self> {
        Self::open_with(None, bytes, limits)
    }

    /// `programs` is the folder that holds `ffmpeg` and `ffprobe`, if they are not on `PATH`.
    pub fn open_with(programs: Option<&Path>, bytes: Arc<[u8]>, limits: &Limits) -> Result<Self> {
        let run = run("ffprobe", programs, &bytes, limits);
        let listing = probe::list(&run)?;
        check_size("video", listing.size, run.max_pixels)?;
        if listing.duration > limits.video_seconds as f64 {
            return Err(MediaError::Invalid(format!(
                "the video lasts {:.0} s; the limit is {} s",
                listing.duration.ceil(),
                limits.video_seconds
            )));
        }
        let digest = blake3::Hasher::new().update(b"film").update(&bytes).finalize().into();
        let programs = programs.map(Arc::from);
        Ok(Self { bytes, listing: Arc::new(listing), limits: limits.clone(), programs, digest })
    }

    /// Height and width, upright.
    pub fn size(&self) -> [usize; 2] {
        turned_size(self.listing.size, self.listing.orientation)
    }

    /// At least 1.
    pub fn frame_count(&self) -> usize {
        self.listing.times.len()
    }

    /// The mean number of frames a second.
    pub fn rate(&self) -> f64 {
        let (count, duration) = (self.frame_count() as f64, self.listing.duration);
        // Some containers round times to a millisecond, which would turn 30 into 30.003.
        let whole = (count / duration).round();
        if (count / whole - duration).abs() < 1.5e-3 { whole } else { count / duration }
    }

    pub fn seconds(&self) -> f64 {
        self.frame_count() as f64 / self.rate()
    }

    /// When a frame is shown, in seconds. It is transformers' figure unless the rate varies.
    pub fn time(&self, frame: usize) -> f64 {
        let (stated, even) = (self.listing.times[frame], frame as f64 / self.rate());
        if (stated - even).abs() * self.rate() < 1.0 { even } else { stated }
    }

    /// Decodes the frames at ascending `indices`, upright. Only what `keep` makes of each is held.
    pub fn frames<T: Clone + Send>(
        &self,
        indices: &[usize],
        keep: impl Fn(Rgb) -> T + Sync,
    ) -> Result<Vec<T>> {
        let mut wanted = indices.to_vec();
        wanted.dedup();
        let Listing { size: size @ [height, width], orientation, .. } = *self.listing;
        // A stream may change its size. Rebuilding the filters for that would restart their count.
        let before = "-nostdin -noautorotate -reinit_filter 0";
        // One frame a second in and out, so that none is dropped or repeated.
        let after = format!(
            "-map 0:V:0 -vf select='{}',scale={width}:{height},setpts=N/TB -r 1 -frames:v {} \
             -pix_fmt rgb24 -f rawvideo pipe:1",
            any_of(&wanted),
            wanted.len()
        );
        let run = run("ffmpeg", self.programs.as_deref(), &self.bytes, &self.limits);
        let (frames, log) = run.output(before, &after, |mut output| {
            let mut next = || {
                let mut bytes = vec![0; 3 * height * width];
                output.read_exact(&mut bytes).ok()?;
                Some(keep(Rgb::new(size, bytes)?.turned(orientation)))
            };
            Ok(wanted.iter().map_while(|_| next()).collect::<Vec<T>>())
        })?;
        if frames.len() < wanted.len() {
            return Err(program::unreadable(&(log + "it has fewer frames than it lists")));
        }
        let frame = |index: &usize| frames[wanted.partition_point(|other| other < index)].clone();
        Ok(indices.iter().map(frame).collect())
    }
}

fn run<'a>(
    program: &'a str,
    folder: Option<&'a Path>,
    bytes: &'a [u8],
    limits: &Limits,
) -> Run<'a> {
    // A decoder holds many frames at once.
    Run { program, folder, bytes, max_pixels: limits.pixels / 4, timeout: limits.video_timeout }
}

/// A binary search, because FFmpeg limits the depth of an expression.
fn any_of(frames: &[usize]) -> String {
    match frames {
        [] => "0".into(),
        [frame] => format!("eq(n,{frame})"),
        _ => {
            let (early, late) = frames.split_at(frames.len() / 2);
            format!("if(lt(n,{}),{},{})", late[0], any_of(early), any_of(late))
        }
    }
}
