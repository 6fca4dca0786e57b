//! The output: claiming it, finding where an earlier run stopped, and adding rows.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use same_file::Handle;

use super::STANDARD_STREAM;
use super::input::{Entries, Entry};
use super::progress::Tally;
use super::row::{Mismatch, Row};
use crate::terminal::warn;

pub struct Output {
    name: String,
    sink: Sink,
}

enum Sink {
    File(File),
    /// A pipe or a device, which has no earlier rows.
    Stream(Box<dyn Write>),
}

/// What an earlier run left.
#[derive(Default)]
pub struct Earlier {
    pub tally: Tally,
    /// The length of its whole rows.
    bytes: u64,
}

impl Output {
    /// Changes nothing that exists.
    pub fn open(path: &Path, input: Option<&Handle>) -> Result<Self> {
        let is_stdout = path == Path::new(STANDARD_STREAM);
        let name = if is_stdout { "standard output".into() } else { path.display().to_string() };
        let open = || -> Result<Sink> {
            if is_stdout {
                ensure_distinct(Handle::stdout(), input)?;
                return Ok(Sink::Stream(Box::new(io::stdout())));
            }
            if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
                return Ok(Sink::Stream(Box::new(File::options().write(true).open(path)?)));
            }
            let mut options = File::options();
            let file = options.read(true).write(true).create(true).truncate(false).open(path)?;
            ensure_distinct(file.try_clone().and_then(Handle::from_file), input)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => bail!("another run is writing it"),
                Err(TryLockError::Error(error)) => {
                    warn(format_args!("cannot lock {name}, so start no second run on it: {error}"));
                }
            }
            Ok(Sink::File(file))
        };
        let sink = open().with_context(|| format!("cannot write {name}"))?;
        Ok(Self { name, sink })
    }

    pub fn can_resume(&self) -> bool {
        matches!(self.sink, Sink::File(_))
    }

    /// Passes over the entries that have their rows, and gives the first that has none.
    /// Fails unless all that the file holds is what this run would have written.
    pub fn match_up(&self, entries: &mut Entries) -> Result<(Earlier, Option<Entry>)> {
        let mut earlier = Earlier::default();
        let Sink::File(file) = &self.sink else { return Ok((earlier, entries.next()?)) };
        let unreadable = || format!("cannot read {}", self.name);
        let (mut reader, mut text) = (BufReader::new(file), Vec::new());
        loop {
            let (entry, number) = (entries.next()?, earlier.tally.rows + 1);
            let refuse = |reason: &str| {
                anyhow!(
                    "{} is not this run's output: its line {number} {reason}. Name another file, or \
                     replace it with --overwrite",
                    self.name
                )
            };
            let gap = if number > 1 { skip_gap(&mut reader).with_context(unreadable)? } else { 0 };
            let Some(entry) = entry else {
                let is_at_end = reader.fill_buf().with_context(unreadable)?.is_empty();
                ensure!(is_at_end, refuse("is beyond the input's last request"));
                return Ok((earlier, None));
            };
            // An unrelated file may be one huge line, so the start is checked alone.
            let opening = entry.id.opening();
            text.clear();
            let mut start = reader.by_ref().take(opening.len() as u64);
            start.read_to_end(&mut text).with_context(unreadable)?;
            if !opening.as_bytes().starts_with(&text) {
                return Err(refuse(&match entry.id.mismatch(&text) {
                    Mismatch::Foreign => "is not a row that run-batch wrote".into(),
                    Mismatch::Version => "is in the format of a later tokenmill".into(),
                    Mismatch::Model => {
                        "came from another model, or other flags for --quant, sampling or templates"
                            .into()
                    }
                    Mismatch::Line => format!("does not answer line {} of the input", entry.line),
                }));
            }
            reader.read_until(b'\n', &mut text).with_context(unreadable)?;
            if !text.ends_with(b"\n") {
                return Ok((earlier, Some(entry)));
            }
            earlier.tally.count(Row::was_error(&text).ok_or_else(|| refuse("is damaged"))?);
            earlier.bytes += gap + text.len() as u64;
        }
    }

    /// Drops all that follows `earlier`: a torn row, or with `--overwrite` everything.
    pub fn continue_after(&mut self, earlier: &Earlier) -> Result<()> {
        let Sink::File(file) = &mut self.sink else { return Ok(()) };
        let cut = file.set_len(earlier.bytes).and_then(|()| file.seek(SeekFrom::End(0)));
        cut.map(drop).with_context(|| self.unwritable())
    }

    /// Unbuffered, so that a kill loses no row that was counted.
    pub fn write(&mut self, row: &Row) -> Result<()> {
        let sink: &mut dyn Write = match &mut self.sink {
            Sink::File(file) => file,
            Sink::Stream(stream) => stream,
        };
        let written = sink.write_all(row.text.as_bytes()).and_then(|()| sink.flush());
        written.with_context(|| self.unwritable())
    }

    /// Some file systems report a full disk only now.
    pub fn sync(&self) -> Result<()> {
        let Sink::File(file) = &self.sink else { return Ok(()) };
        file.sync_data().with_context(|| self.unwritable())
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}", self.name)
    }
}

/// Passes over the blank lines that an editor adds, and the zeros that a power cut leaves.
fn skip_gap(reader: &mut impl BufRead) -> io::Result<u64> {
    let mut total = 0;
    loop {
        let count = reader.fill_buf()?.iter().take_while(|byte| b"\0\r\n".contains(byte)).count();
        if count == 0 {
            return Ok(total);
        }
        reader.consume(count);
        total += count as u64;
    }
}

/// One terminal may be both, so only files count.
fn ensure_distinct(output: io::Result<Handle>, input: Option<&Handle>) -> Result<()> {
    let is_file = |it: &Handle| it.as_file().metadata().is_ok_and(|found| found.is_file());
    let is_input = output.is_ok_and(|output| is_file(&output) && Some(&output) == input);
    ensure!(!is_input, "it is the input. Name another file");
    Ok(())
}
