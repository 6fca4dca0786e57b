use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::{Sources, remote};

/// A loopback host, and the paths that it was asked for.
fn mock(elsewhere: &str) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (host, seen) =
        (listener.local_addr().unwrap().to_string(), Arc::<Mutex<Vec<_>>>::default());
    let (log, away) = (seen.clone(), format!("302 Found\r\nLocation: http://{elsewhere}/a"));
    thread::spawn(move || {
        let mut silent = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let path = head[0].split(' ').nth(1).unwrap();
            log.lock().unwrap().push(path.to_owned());
            let status = match path {
                "/in/a" | "/endless" => "200 OK",
                "/in/near" => "302 Found\r\nLocation: a",
                "/loop" => "307 Again\r\nLocation: /loop",
                "/away" => &away,
                "/silent" => {
                    silent.push(stream);
                    continue;
                }
                _ => "404 Not Found",
            };
            _ = write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\nbytes");
            while path == "/endless" && stream.write_all(&[0; 1 << 16]).is_ok() {}
        }
    });
    (host, seen)
}

#[track_caller]
fn assert_refused(result: Result<Vec<u8>, String>, words: &str) {
    let message = result.map(|bytes| bytes.len()).unwrap_err();
    assert!(message.contains(words), "{message}");
}

#[test]
fn data_urls_work_as_clients_write_them() {
    let fetch = |url| Sources::default().fetch(url);
    for url in [
        "data:image/png;base64,+/8=",
        "DATA:;BASE64,+/8",
        "data:image/png;charset=utf-8;base64,+/\r\n8=\n",
        "data:image/png;base64,-_8",
        "data:image/png;base64,%2B%2F8%3D",
        "data:,%FB%FF",
    ] {
        assert_eq!(fetch(url).unwrap(), [0xfb, 0xff], "{url}");
    }
    assert_refused(fetch("data:image/png;base64"), "no comma");
    assert_refused(fetch("data:image/png;base64,a*b"), "not valid base64");
    assert_refused(fetch("picture.png"), "must be like data:");
}

#[test]
fn only_listed_hosts_are_contacted_also_after_a_redirect() {
    let (other, seen_by_other) = mock("");
    let (host, seen) = mock(&other);
    assert_refused(Sources::default().fetch(&format!("http://{host}/in/a")), "--media-host");
    let name_alone = Sources { hosts: vec!["127.0.0.1".into()], ..Sources::default() };
    assert_refused(name_alone.fetch(&format!("http://{host}/in/a")), "--media-host");
    assert!(seen.lock().unwrap().is_empty());

    let sources = Sources { hosts: vec![host.clone()], ..Sources::default() };
    let fetch = |path| sources.fetch(&format!("http://{host}{path}"));
    assert_eq!(fetch("/in/near").unwrap(), b"bytes");
    assert_refused(fetch("/away"), "redirects to a host");
    assert_refused(sources.fetch(&format!("http://{host}@{other}/a")), "--media-host");
    assert_refused(fetch("/loop"), "redirects over");
    assert_refused(fetch("/none"), "404");
    assert_refused(fetch("/endless"), "over 64 MiB");
    let silent = format!("http://{host}/silent");
    assert_refused(
        remote::download(&silent, &sources.hosts, Duration::from_millis(50)),
        "took over",
    );
    assert!(seen_by_other.lock().unwrap().is_empty());
}

#[cfg(unix)]
#[test]
fn only_files_inside_listed_folders_are_read() {
    use std::fs;

    use super::MAX_BYTES;

    let temporary = tempfile::tempdir().unwrap();
    let root = temporary.path().canonicalize().unwrap();
    for folder in ["in", "inner"] {
        fs::create_dir(root.join(folder)).unwrap();
        fs::write(root.join(folder).join("a b"), folder).unwrap();
    }
    std::os::unix::fs::symlink(root.join("inner/a b"), root.join("in/link")).unwrap();
    fs::File::create(root.join("in/huge")).unwrap().set_len(MAX_BYTES + 1).unwrap();
    let url = |path| format!("file://{}/{path}", root.display());

    assert_refused(Sources::default().fetch(&url("in/a%20b")), "reads no local files");
    let sources = Sources { folders: vec![root.join("in")], ..Sources::default() };
    assert_eq!(sources.fetch(&url("in/a%20b")).unwrap(), b"in");
    for path in ["inner/a b", "in/../inner/a b", "in/%2e%2e/inner/a b", "in/link", "in/none", "in"]
    {
        assert_refused(sources.fetch(&url(path)), "no readable file");
    }
    assert_refused(sources.fetch(&url("in/huge")), "over 64 MiB");
}
