//! Video files, which the tests make with `ffmpeg`.

use std::io::{ErrorKind, Write, stderr};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use tokenmill_media::{Interest, Limits, MediaError, Rgb, Video};

pub const LOSSLESS: &str = "-c:v ffv1 -f matroska";

pub fn has_ffmpeg() -> bool {
    let is_there = Command::new("ffmpeg").arg("-version").output().is_ok();
    if !is_there {
        // Not `eprintln`, whose output the test harness hides.
        stderr().write_all(b"NOT TESTED: video, because ffmpeg is not installed\n").unwrap();
    }
    is_there
}

fn ffmpeg(input: &[u8], before: &str, after: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in"), input).unwrap();
    let arguments = format!("-nostdin -v error {before} -i in {after} out");
    let mut command = Command::new("ffmpeg");
    assert!(
        command.current_dir(&folder).args(arguments.split_whitespace()).status().unwrap().success()
    );
    fs::read(folder.path().join("out")).unwrap()
}

/// Each frame has one colour, which tells its number.
pub fn film([height, width]: [usize; 2], [count, rate]: [usize; 2], format: &str) -> Vec<u8> {
    let frame = |n: usize| [n as u8, (n / 256 * 64) as u8, 200].repeat(height * width);
    let frames: Vec<_> = (0..count).map(frame).collect();
    let raw = format!("-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate}");
    ffmpeg(&frames.concat(), &raw, format)
}

fn open(bytes: &[u8]) -> Result<Video, MediaError> {
    Video::open(bytes.into(), &Limits::default())
}

fn refusal(bytes: &[u8], limits: Limits) -> String {
    let error = Video::open(bytes.into(), &limits).err().expect("a refusal");
    assert!(error.is_clients(), "{error}");
    error.to_string()
}

fn assert_frames(video: &Video, indices: &[usize]) {
    let reds = video.frames(indices, |frame| usize::from(frame.bytes()[0])).unwrap();
    let is_near = reds.iter().zip(indices).all(|(red, index)| red.abs_diff(*index) <= 5);
    assert!(is_near && reds.len() == indices.len(), "{reds:?} for {indices:?}");
}

#[test]
fn each_container_gives_its_frames_and_times() {
    if !has_ffmpeg() {
        return;
    }
    // The first has its index at the end, behind more than a pipe's buffer.
    let formats = ["-c:v rawvideo -f mov", "-c:v mpeg4 -bf 2 -q:v 1 -f mp4", "-q:v 1 -f avi"];
    for format in formats.into_iter().chain(["-q:v 1 -f mpegts", LOSSLESS]) {
        let video = open(&film([48, 64], [100, 30], format)).unwrap();
        let found = (video.size(), video.frame_count(), video.rate(), video.time(45));
        assert_eq!(found, ([48, 64], 100, 30.0, 1.5), "{format}");
        assert_frames(&video, &[0, 45, 45, 99]);
    }
}

#[test]
fn frames_that_an_edit_hides_are_left_out() {
    if !has_ffmpeg() {
        return;
    }
    let whole = film([48, 64], [100, 25], "-c:v mpeg4 -g 50 -q:v 1 -f mp4");
    let video = open(&ffmpeg(&whole, "-ss 1", "-c copy -f mp4")).unwrap();
    let reds = video.frames(&[0, 74], |frame| frame.bytes()[0]).unwrap();
    assert_eq!(video.frame_count(), 75);
    assert!(reds[0].abs_diff(25) <= 5 && reds[1].abs_diff(99) <= 5, "{reds:?}");
}

#[test]
fn an_uneven_rate_keeps_true_times_and_a_size_may_change() {
    if !has_ffmpeg() {
        return;
    }
    let paused = format!("-vf setpts=PTS+gte(N\\,10)*60/TB {LOSSLESS}");
    let video = open(&film([48, 64], [20, 10], &paused)).unwrap();
    assert_eq!([video.time(5), video.time(15)], [0.5, 61.5]);
    assert_frames(&video, &[5, 15]);

    let first = film([48, 64], [50, 25], "-q:v 1 -f mpegts");
    let rest = "-vf trim=start_frame=50 -vsync 0 -q:v 1 -f mpegts";
    let joined = [first, film([96, 128], [100, 25], rest)].concat();
    assert_frames(&open(&joined).unwrap(), &[10, 40, 60, 90]);
}

#[test]
fn a_turned_video_is_upright_as_ffmpeg_shows_it() {
    if !has_ffmpeg() {
        return;
    }
    let pixels: Vec<u8> = (0..3 * 16 * 32).map(|at| (at % 251) as u8).collect();
    let mut bytes = ffmpeg(&pixels, "-f rawvideo -pix_fmt rgb24 -s 32x16", "-c:v rawvideo -f mov");
    // The track header's matrix, as a phone held upright writes it.
    let matrix = bytes.windows(4).rposition(|name| name == b"tkhd").unwrap() + 44;
    let turn = [0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes);
    bytes[matrix..matrix + 20].copy_from_slice(turn.as_flattened());
    let shown = Rgb::new([32, 16], ffmpeg(&bytes, "", "-f rawvideo -pix_fmt rgb24")).unwrap();
    let video = open(&bytes).unwrap();
    assert_eq!(video.size(), [32, 16]);
    assert!(video.frames(&[0], |frame| frame).unwrap() == [shown]);
}

#[test]
fn a_playlist_opens_neither_a_file_nor_a_host() {
    if !has_ffmpeg() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("private.ts");
    fs::write(&file, film([48, 64], [10, 25], "-f mpegts")).unwrap();
    let mock = TcpListener::bind("127.0.0.1:0").unwrap();
    mock.set_nonblocking(true).unwrap();
    let url = format!("http://{}/private.ts", mock.local_addr().unwrap());
    for target in [file.display().to_string(), url] {
        let hls =
            format!("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n");
        for playlist in [hls, format!("ffconcat version 1.0\nfile '{target}'\n")] {
            assert!(refusal(playlist.as_bytes(), Limits::default()).starts_with("the video "));
        }
    }
    assert_eq!(mock.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn broken_and_excessive_videos_are_refused() {
    if !has_ffmpeg() {
        return;
    }
    let usual = Limits::default;
    for format in ["-f mp4", "-movflags faststart -f mp4", "-f avi", "-f gif", LOSSLESS] {
        let bytes = film([48, 64], [100, 25], format);
        assert!(open(&bytes).is_ok(), "{format}");
        let message = refusal(&bytes[..bytes.len() * 3 / 4], usual());
        assert!(
            message.starts_with("the video cannot be read") && !message.contains("0x"),
            "{message}"
        );
    }
    assert!(refusal(&film([48, 64], [1, 1], "-c:v png -f image2"), usual()).contains("not an MP4"));
    let sound = ffmpeg(&[0; 8000], "-f s16le", "-c:a copy -f matroska");
    assert!(refusal(&sound, usual()).contains("no video stream"));
    assert!(refusal(b"", usual()).starts_with("the video "));

    let bytes = film([48, 64], [100, 25], LOSSLESS);
    let message = refusal(&bytes, Limits { video_seconds: 3, ..usual() });
    assert_eq!(message, "the video lasts 4 s; the limit is 3 s");
    let message = refusal(&bytes, Limits { pixels: 4000, ..usual() });
    assert!(message.contains("limit of 1000 pixels"), "{message}");
    let message = refusal(&bytes, Limits { video_timeout: Duration::ZERO, ..usual() });
    assert!(message.contains("takes more than 0 s"), "{message}");
}

#[test]
fn ffmpeg_is_stopped_once_nobody_waits() {
    if !has_ffmpeg() {
        return;
    }
    let video = open(&film([96, 128], [100, 25], LOSSLESS)).unwrap();
    let (all, seen) = (Vec::from_iter(0..100), AtomicUsize::new(0));
    let client = Mutex::new(Some(Interest::default()));
    let slowly = |_| {
        client.lock().unwrap().take();
        seen.fetch_add(1, Ordering::Relaxed);
        thread::sleep(Duration::from_millis(100));
    };
    let work = client.lock().unwrap().as_ref().unwrap().bind(|| video.frames(&all, slowly));
    assert!(work().unwrap_err().to_string().contains("nobody waits"));
    assert!(seen.into_inner() < 50);
    assert!(video.frames(&[0], drop).is_ok());
}

#[test]
fn without_ffmpeg_the_message_says_what_to_install() {
    if env::var_os("PATH").is_some_and(|path| path.is_empty()) {
        return assert!(refusal(b"video", Limits::default()).contains("video needs FFmpeg"));
    }
    let mut again = Command::new(env::current_exe().unwrap());
    let output = again.arg("videos::without_ffmpeg").env("PATH", "").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}
