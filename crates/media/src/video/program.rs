//! Runs `ffmpeg` or `ffprobe` on one file's bytes, and lets it open nothing else.

use std::io::{self, BufReader, ErrorKind, Read, Seek, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::{MediaError, Result};
use crate::interest;

/// No playlists, and no `file` or network protocol for a container's references to use. `cache`
/// makes the input seekable, which an MP4 with its index at the end needs.
const INPUT: &str = "-v error -max_alloc 268435456 -threads 2 -protocol_whitelist cache,pipe \
                     -format_whitelist mov,matroska,avi,mpegts,gif -read_ahead_limit -1";

/// How often a run asks whether it is still wanted.
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Run<'a> {
    pub program: &'a str,
    /// Where the program is, if not on `PATH`.
    pub folder: Option<&'a Path>,
    pub bytes: &'a [u8],
    pub max_pixels: usize,
    pub timeout: Duration,
}

impl Run<'_> {
    /// `before` and `after` the input are arguments, which hold only constants and numbers.
    /// Gives what `read` makes of the output, and the program's complaints.
    pub fn output<T: Send>(
        &self,
        before: &str,
        after: &str,
        read: impl FnOnce(BufReader<ChildStdout>) -> Result<T> + Send,
    ) -> Result<(T, String)> {
        let (program, pixels) = (self.program, self.max_pixels);
        let internal = |cause| MediaError::Internal(format!("cannot run {program}: {cause}"));
        interest::check()?;
        let mut input = tempfile::tempfile().map_err(internal)?;
        input.write_all(self.bytes).and_then(|()| input.rewind()).map_err(internal)?;
        let arguments = format!("{INPUT} -max_pixels {pixels} {before} -i cache:pipe:0 {after}");
        let mut command = Command::new(self.folder.unwrap_or(Path::new("")).join(program));
        let place = self.folder.map_or("on tokenmill's PATH".into(), |it| format!("in {it:?}"));
        command.args(arguments.split_whitespace()).env_remove("FFREPORT");
        command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = Instant::now();
        let mut child = command.spawn().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => MediaError::Invalid(format!(
                "video needs FFmpeg, and `{program}` is not {place}; \
                 install it, or send the frames as pictures"
            )),
            _ => internal(cause),
        })?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("piped");

        thread::scope(|scope| {
            let (is_running, ended) = mpsc::channel::<()>();
            // A reader that gives up closes the pipe, which ends the program.
            let output = scope.spawn(|| read(BufReader::new(stdout)));
            let log = scope.spawn(move || {
                let _until_the_log_closes = is_running;
                beginning(stderr)
            });
            let in_time = loop {
                let has_ended = ended.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout);
                let in_time = self.check_time(started).and_then(|()| interest::check());
                if has_ended || in_time.is_err() {
                    break in_time;
                }
            };
            if in_time.is_err() {
                // This fails only if it has ended meanwhile.
                let _ = child.kill();
            }
            let status = child.wait().map_err(internal)?;
            let (output, log) = (output.join().expect("a reader"), log.join().expect("a reader"));
            in_time?;
            if log.contains("exceeds specified max pixel count") {
                let problem = format!("the video's frames are over the limit of {pixels} pixels");
                return Err(MediaError::Invalid(problem));
            }
            let output = output?;
            if status.success() { Ok((output, log)) } else { Err(unreadable(&log)) }
        })
    }

    fn check_time(&self, started: Instant) -> Result<()> {
        if started.elapsed() <= self.timeout {
            return Ok(());
        }
        Err(MediaError::Invalid(format!(
            "the video takes more than {} s to decode; send a shorter or smaller one",
            self.timeout.as_secs_f32()
        )))
    }
}

/// Reads to the end, so that the program never waits to write.
fn beginning(mut log: impl Read) -> String {
    let mut kept = Vec::new();
    let _ = log.by_ref().take(4096).read_to_end(&mut kept);
    let _ = io::copy(&mut log, &mut io::sink());
    String::from_utf8_lossy(&kept).into_owned()
}

pub(super) fn unreadable(log: &str) -> MediaError {
    if log.contains("not on whitelist") {
        let formats = "an MP4, MOV, WebM, Matroska, AVI, MPEG-TS or GIF file";
        return MediaError::Invalid(format!("the video is not {formats}"));
    }
    // A line starts with the address of whatever logged it. `cache` complains of every pipe.
    let line = log.lines().find(|line| !line.starts_with("[cache @") && !line.starts_with(' '));
    let line = line.unwrap_or("it has no frame that FFmpeg can decode");
    let line = line.rsplit("] ").next().unwrap_or(line).trim_start_matches("cache:pipe:0: ");
    let cause: String = line.chars().filter(|c| !c.is_control()).take(200).collect();
    MediaError::Invalid(format!("the video cannot be read: {cause}"))
}
