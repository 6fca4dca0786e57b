//! A hub on the loopback interface that serves the repository `org/repo` and misbehaves on request.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;

use crate::download::hex;

/// What goes wrong with one download.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    CutAfter(usize),
    StallAfter(usize),
    FlipByte,
    ExtraBytes,
    Status(u16),
    Gated,
}

#[derive(Clone, Default)]
pub struct Seen {
    pub method: String,
    pub path: String,
    pub offset: Option<usize>,
    pub authorization: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    pub faults: VecDeque<Fault>,
    pub ignore_range: bool,
    /// The answer to every request; 0 hangs up.
    pub status: Option<u16>,
    pub etag: Option<String>,
    /// Where files are redirected to.
    pub store: Option<String>,
    pub seen: Vec<Seen>,
}

pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn new(files: &[(&str, &[u8])]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let files = files.iter().map(|&(name, bytes)| (name.into(), bytes.into())).collect();
        let state =
            Arc::new(Mutex::new(State { commit: "a".repeat(40), files, ..State::default() }));
        let shared = state.clone();
        thread::spawn(move || {
            listener.incoming().for_each(|stream| serve(stream.unwrap(), &shared))
        });
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Each download so far: the file's name and the offset asked for.
    pub fn downloads(&self) -> Vec<(String, usize)> {
        let download = |seen: &Seen| Some((file_name(&seen.path)?, seen.offset.unwrap_or(0)));
        self.state().seen.iter().filter(|seen| seen.method == "GET").filter_map(download).collect()
    }
}

pub fn etag(name: &str, bytes: &[u8]) -> String {
    if name.ends_with(".gguf") || name.ends_with(".safetensors") {
        return hex(digest(&SHA256, bytes).as_ref());
    }
    let object = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
    hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, &object).as_ref())
}

fn file_name(path: &str) -> Option<String> {
    let name = path.split_once("/org/repo/resolve/")?.1.split_once('/')?.1;
    Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy().into())
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let mut seen = Seen::default();
    for line in BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty())
    {
        let (key, value) = line.split_once(' ').unwrap();
        match key {
            "GET" | "HEAD" | "CONNECT" => {
                (seen.method, seen.path) = (key.into(), value.replace(" HTTP/1.1", ""))
            }
            "range:" => seen.offset = value.trim_matches(|c: char| !c.is_numeric()).parse().ok(),
            "authorization:" => seen.authorization = Some(value.into()),
            _ => {}
        }
    }
    let mut state = state.lock().unwrap();
    state.seen.push(seen.clone());
    let is_download = seen.method == "GET" && file_name(&seen.path).is_some();
    let fault = if is_download { state.faults.pop_front() } else { None };
    let (status, headers, mut body) = match (state.status, fault) {
        (Some(0), _) => return,
        (Some(status), _) | (_, Some(Fault::Status(status))) => (status, String::new(), Vec::new()),
        (_, Some(Fault::Gated)) => (401, "x-error-code: GatedRepo\r\n".into(), Vec::new()),
        _ => answer(&state, &seen),
    };
    drop(state);

    match fault {
        Some(Fault::FlipByte) => body[0] ^= 1,
        Some(Fault::ExtraBytes) => body.extend([0; 100]),
        _ => {}
    }
    let length = body.len();
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n");
    let sent = match fault {
        _ if seen.method == "HEAD" => 0,
        Some(Fault::CutAfter(count) | Fault::StallAfter(count)) => count.min(length),
        _ => length,
    };
    // The client may hang up first.
    let _ =
        stream.write_all(&[head.as_bytes(), headers.as_bytes(), b"\r\n", &body[..sent]].concat());
    if matches!(fault, Some(Fault::StallAfter(_))) {
        let _ = stream.read(&mut [0]);
    }
}

fn answer(state: &State, seen: &Seen) -> (u16, String, Vec<u8>) {
    if seen.path == "/api/models/org/repo/revision/main" {
        let files: Vec<_> = state.files.keys().map(|name| json!({ "rfilename": name })).collect();
        let listing = json!({ "sha": state.commit, "siblings": files });
        return (200, String::new(), listing.to_string().into());
    }
    let Some((name, bytes)) =
        file_name(&seen.path).and_then(|name| state.files.get_key_value(&name))
    else {
        return (404, String::new(), Vec::new());
    };
    let (etag, size) = (state.etag.clone().unwrap_or_else(|| etag(name, bytes)), bytes.len());
    if let Some(store) = state.store.as_ref().filter(|_| seen.path.starts_with("/org")) {
        let linked = format!("x-linked-etag: \"{etag}\"\r\nx-linked-size: {size}\r\n");
        return (302, format!("location: {store}{}\r\n{linked}", seen.path), Vec::new());
    }
    match seen.offset.filter(|_| !state.ignore_range) {
        Some(offset) => {
            let range = format!("content-range: bytes {offset}-{}/{size}\r\n", size - 1);
            (206, range, bytes[offset..].into())
        }
        None => (200, format!("etag: \"{etag}\"\r\n"), bytes.clone()),
    }
}
