//! Lists a video's frames without decoding them.

use std::io::{BufRead, Read};

use image::metadata::Orientation;

use super::ends::is_cut_short;
use super::program::{Run, unreadable};
use crate::error::{MediaError, Result};

const ENTRIES: &str = "-select_streams V:0 -of compact -show_entries \
    stream=width,height:stream_side_data=rotation:packet=pts_time,dts_time,duration_time,flags";
/// Over an hour at 240 frames a second.
const MAX_PACKETS: usize = 1_000_000;
const MAX_LISTING_BYTES: u64 = 256 << 20;
/// How demuxers say that the file ends early, which they otherwise forgive.
const CUT_SHORT: [&str; 2] = ["partial file", "ended prematurely"];

pub(super) struct Listing {
    /// Height and width, as stored.
    pub size: [usize; 2],
    pub orientation: Orientation,
    /// Of each frame in seconds, from 0 and ascending.
    pub times: Vec<f64>,
    pub duration: f64,
}

struct Packet {
    time: f64,
    duration: f64,
    is_key: bool,
    is_shown: bool,
}

pub(super) fn list(run: &Run) -> Result<Listing> {
    let invalid = |problem: &str| MediaError::Invalid(format!("the video {problem}"));
    let ((mut packets, stream), log) = run.output("", ENTRIES, |output| {
        let (mut packets, mut stream) = (Vec::new(), String::new());
        for line in output.take(MAX_LISTING_BYTES).lines().map_while(|line| line.ok()) {
            if !line.starts_with("packet|") {
                stream.extend(["|", &line]);
            } else if packets.len() == MAX_PACKETS {
                return Err(invalid(&format!("has more than {MAX_PACKETS} frames")));
            } else {
                packets.push(Packet::parse(&line));
            }
        }
        Ok((packets, stream))
    })?;
    if is_cut_short(run.bytes) || CUT_SHORT.iter().any(|words| log.contains(words)) {
        return Err(invalid("cannot be read: it is cut short"));
    }
    let (Some(height), Some(width)) = (number(&stream, "height"), number(&stream, "width")) else {
        return Err(invalid("file has no video stream"));
    };
    if height * width == 0.0 {
        return Err(unreadable(&log));
    }

    // Nothing before the first key frame can be decoded.
    let first_key = packets.iter().position(|packet| packet.is_key).unwrap_or(0);
    let start = packets.get(first_key).map_or(0.0, |packet| packet.time);
    packets.drain(..first_key);
    packets.retain(|packet| packet.is_shown && packet.time >= start);
    packets.sort_by(|a, b| a.time.total_cmp(&b.time));
    let (first, last) = packets.first().zip(packets.last()).ok_or(invalid("has no frames"))?;
    let span = last.time - first.time;
    let last_duration = match last.duration {
        stated if stated > 0.0 => stated,
        _ => span / (packets.len() - 1).max(1) as f64,
    };
    // Anticlockwise, in degrees.
    let orientation = match (number(&stream, "rotation").unwrap_or(0.0) as i64).rem_euclid(360) {
        90 => Orientation::Rotate270,
        180 => Orientation::Rotate180,
        270 => Orientation::Rotate90,
        _ => Orientation::NoTransforms,
    };
    Ok(Listing {
        size: [height as usize, width as usize],
        orientation,
        times: packets.iter().map(|packet| packet.time - first.time).collect(),
        duration: (span + last_duration).max(1e-3),
    })
}

impl Packet {
    fn parse(line: &str) -> Self {
        let flags = field(line, "flags").unwrap_or_default();
        Self {
            time: number(line, "pts_time").or_else(|| number(line, "dts_time")).unwrap_or(0.0),
            duration: number(line, "duration_time").unwrap_or(0.0),
            is_key: flags.contains('K'),
            is_shown: !flags.contains('D'),
        }
    }
}

/// Newer versions put the name of a section and a colon before a nested key.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let mut fields = line.split('|').filter_map(|field| field.split_once('='));
    fields.find(|(name, _)| name.rsplit(':').next() == Some(key)).map(|(_, value)| value)
}

fn number(line: &str, key: &str) -> Option<f64> {
    field(line, key)?.parse().ok().filter(|number: &f64| number.is_finite())
}
