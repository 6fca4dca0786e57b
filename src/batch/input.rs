//! From the input's lines to requests. Each line that is not blank gives exactly one entry.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use same_file::Handle;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokenmill_server::InProcess;

use super::STANDARD_STREAM;
use super::lines::{self, Line, Lines};
use super::row::{ModelDigest, RowId};
use super::seen::Seen;

const MAX_LINE_BYTES: usize = InProcess::MAX_BODY_BYTES;
const MAX_QUOTED_CHARACTERS: usize = 100;

/// An input that is open, and still to be read.
pub struct Input {
    name: String,
    lines: Lines<'static>,
    /// What it is on disk, under any name.
    pub handle: Option<Handle>,
    /// Unknown for a pipe.
    pub rows: Option<u64>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new(STANDARD_STREAM);
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let open = || -> Result<Self> {
            let (reader, handle, rows): (Box<dyn Read + Send>, _, _) = if is_stdin {
                (Box::new(io::stdin()), Handle::stdin(), None)
            } else {
                let mut file = File::open(path)?;
                let mut rows = None;
                if file.metadata()?.is_file() {
                    rows = Some(lines::count(Lines::new(&file, MAX_LINE_BYTES)?)?);
                    file.rewind()?;
                }
                let handle = file.try_clone().and_then(Handle::from_file);
                (Box::new(file), handle, rows)
            };
            let lines = Lines::new(reader, MAX_LINE_BYTES)?;
            Ok(Self { name: name.clone(), lines, handle: handle.ok(), rows })
        };
        open().with_context(|| format!("cannot read {name}"))
    }

    pub fn entries(self, model: ModelDigest) -> Result<Entries> {
        Ok(Entries { input: self, model, seen: Seen::new()?, count: 0 })
    }
}

pub struct Entry {
    pub id: RowId,
    pub line: u64,
    /// Empty if the line has none that can be read.
    pub custom_id: String,
    pub request: Result<Request, Fault>,
}

pub struct Request {
    pub route: &'static str,
    /// A JSON object.
    pub body: String,
}

/// Why a line is no request.
pub struct Fault {
    pub code: &'static str,
    pub param: Option<&'static str>,
    pub message: String,
}

impl Fault {
    fn of_line(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, param: None, message: message.into() }
    }

    fn of_field(code: &'static str, field: &'static str, problem: &str) -> Self {
        Self { code, param: Some(field), message: format!("`{field}` {problem}.") }
    }
}

pub struct Entries {
    input: Input,
    model: ModelDigest,
    seen: Seen,
    count: u64,
}

impl Entries {
    pub fn next(&mut self) -> Result<Option<Entry>> {
        let Input { name, lines, .. } = &mut self.input;
        let Some(line) = lines.next().with_context(|| format!("cannot read {name}"))? else {
            return Ok(None);
        };
        let id = RowId::new(self.model, self.count, &line.bytes);
        self.count += 1;
        let mut custom_id = String::new();
        let mut request = parse(&line, &mut custom_id);
        if request.is_ok() {
            let earlier = self.seen.insert(&custom_id, line.number).with_context(|| {
                let folder = std::env::temp_dir();
                format!("cannot keep the custom_ids in {}, which TMPDIR sets", folder.display())
            })?;
            if let Some(earlier) = earlier {
                let problem = format!("repeats that of line {earlier}");
                request = Err(Fault::of_field("duplicate_custom_id", "custom_id", &problem));
            }
        }
        Ok(Some(Entry { id, line: line.number, custom_id, request }))
    }
}

/// Left unparsed, so that no line can take much memory or stack here. Handlers check the body.
#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    custom_id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    url: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
}

fn parse(line: &Line, custom_id: &mut String) -> Result<Request, Fault> {
    let fields = fields(line)?;
    *custom_id = text("custom_id", fields.custom_id)?;
    let method = text("method", fields.method)?;
    if !method.eq_ignore_ascii_case("POST") {
        let problem = format!("must be POST, not `{method:.MAX_QUOTED_CHARACTERS$}`");
        return Err(Fault::of_field("invalid_method", "method", &problem));
    }
    let url = text("url", fields.url)?;
    let route = InProcess::ROUTES.into_iter().find(|route| *route == url).ok_or_else(|| {
        let routes = InProcess::ROUTES.join(", ");
        let problem = format!("must be one of {routes}, not `{url:.MAX_QUOTED_CHARACTERS$}`");
        Fault::of_field("invalid_url", "url", &problem)
    })?;
    let body = required("body", fields.body)?;
    if !body.starts_with('{') {
        return Err(Fault::of_field("invalid_type", "body", "must be an object"));
    }
    Ok(Request { route, body: body.into() })
}

fn fields(line: &Line) -> Result<Fields<'_>, Fault> {
    if line.is_too_long {
        let message = format!("It is longer than the limit of {} MiB.", MAX_LINE_BYTES >> 20);
        return Err(Fault::of_line("line_too_long", message));
    }
    let text = str::from_utf8(&line.bytes).map_err(|error| {
        let column =
            String::from_utf8_lossy(&line.bytes[..error.valid_up_to()]).chars().count() + 1;
        let message = format!("Character {column} is not valid Unicode. Save the file as UTF-8.");
        Fault::of_line("invalid_encoding", message)
    })?;
    if !text.starts_with('{') {
        let message = "It is not a JSON object. Put each request whole on a line of its own.";
        return Err(Fault::of_line("invalid_json_line", message));
    }
    serde_json::from_str(text).map_err(|error| {
        let problem = error.to_string().replace(" at line 1 column ", " at byte ");
        Fault::of_line("invalid_json_line", format!("It is not valid JSON: {problem}."))
    })
}

fn required<'a>(field: &'static str, value: Option<&'a RawValue>) -> Result<&'a str, Fault> {
    let missing = || Fault::of_field("missing_required_parameter", field, "is required");
    value.map(RawValue::get).ok_or_else(missing)
}

fn text(field: &'static str, value: Option<&RawValue>) -> Result<String, Fault> {
    serde_json::from_str(required(field, value)?)
        .map_err(|_| Fault::of_field("invalid_type", field, "must be a string"))
}
