//! Getting one file across a poor connection.

use std::time::Duration;
use std::{fs, thread};

use super::World;
use super::mock::{Fault, Mock, etag};
use crate::cache::{Cache, files};

fn weights() -> Vec<u8> {
    (0..1000u32).flat_map(u32::to_le_bytes).collect()
}

fn world(faults: &[Fault]) -> World {
    let world = World::new(&[("m.gguf", &weights())]);
    world.hub.state().faults.extend(faults);
    world
}

fn offsets(hub: &Mock) -> Vec<usize> {
    hub.downloads().into_iter().map(|(_, offset)| offset).collect()
}

#[test]
fn cut_connections_resume_for_as_long_as_they_gain_ground() {
    let world = world(&[Fault::CutAfter(500); 7]);
    assert_eq!(world.contents("org/repo"), weights());
    assert_eq!(offsets(&world.hub), [0, 500, 1000, 1500, 2000, 2500, 3000, 3500]);
}

#[test]
fn a_stalled_connection_is_dropped_and_resumed() {
    let mut world = world(&[Fault::StallAfter(700)]);
    world.settings.timeout = Duration::from_millis(300);
    assert_eq!(world.contents("org/repo"), weights());
    assert_eq!(offsets(&world.hub).last(), Some(&700));
}

#[test]
fn a_later_run_resumes_where_one_gave_up() {
    let world = world(&[&[Fault::CutAfter(900)], &[Fault::Status(503); 5][..]].concat());
    world.assert_fails("org/repo", "HTTP 503");
    assert!(files(&world.cached("snapshots")).is_empty() && !world.cached("refs").exists());
    world.hub.state().seen.clear();
    assert_eq!(world.contents("org/repo"), weights());
    assert_eq!(offsets(&world.hub), [900]);
}

#[test]
fn a_server_that_ignores_or_refuses_ranges_is_read_from_the_start() {
    assert_eq!(world(&[Fault::CutAfter(900), Fault::Status(416)]).contents("org/repo"), weights());

    let world = world(&[Fault::CutAfter(900)]);
    world.hub.state().ignore_range = true;
    assert_eq!(world.contents("org/repo"), weights());
    assert_eq!(offsets(&world.hub), [0, 900]);
}

#[test]
fn retries_end_when_no_attempt_gets_further() {
    let world = world(&[Fault::CutAfter(900); 50]);
    world.hub.state().ignore_range = true;
    world.assert_fails("org/repo", "cannot be reached");
    assert_eq!(offsets(&world.hub).len(), 6);
}

#[test]
fn damaged_bytes_never_enter_the_cache() {
    for fault in [Fault::FlipByte, Fault::ExtraBytes] {
        assert_eq!(world(&[fault]).contents("org/repo"), weights());
        let world = world(&[fault; 2]);
        world.assert_fails("org/repo", "m.gguf does not match");
        assert!(files(&world.cached("")).is_empty());
    }
    let small =
        World::new(&[("config.json", b"{}"), ("tokenizer.json", b""), ("model.safetensors", b"")]);
    small.hub.state().faults = [Fault::FlipByte; 2].into();
    small.assert_fails("org/repo", "config.json does not match");
}

#[test]
fn a_damaged_leftover_is_replaced() {
    for length in [100, 4000, 5000] {
        let world = world(&[]);
        fs::create_dir_all(world.cached("blobs")).unwrap();
        let leftover = world.cached(&format!("blobs/{}.incomplete", etag("m.gguf", &weights())));
        fs::write(&leftover, vec![7; length]).unwrap();
        assert_eq!(world.contents("org/repo"), weights());
        assert!(!leftover.exists());
    }
}

#[test]
fn the_token_follows_redirects_only_within_the_hub() {
    let store = Mock::new(&[("m.gguf", &weights())]);
    store.state().faults.push_back(Fault::CutAfter(900));
    store.state().etag = Some("unrelated".into());
    for location in [store.url.as_str(), "/moved"] {
        let mut world = world(&[]);
        world.settings.token = Some("made-up".into());
        world.hub.state().store = Some(location.into());
        assert_eq!(world.contents("org/repo"), weights());
        let hub = world.hub.state();
        assert!(
            hub.seen.iter().all(|seen| seen.authorization.as_deref() == Some("Bearer made-up"))
        );
    }
    assert_eq!(offsets(&store), [0, 900]);
    assert!(store.state().seen.iter().all(|seen| seen.authorization.is_none()));
}

#[test]
fn a_redirect_loop_and_bad_settings_are_clear_errors() {
    let mut world = world(&[]);
    world.hub.state().store = Some(String::new());
    world.assert_fails("org/repo", "too many redirects");
    world.settings.token = Some("two\nlines".into());
    world.assert_fails("org/repo", "Check HF_TOKEN");
    world.settings.endpoint = "no address".into();
    world.assert_fails("org/repo", "Check HF_ENDPOINT");
}

#[test]
fn a_second_download_waits_for_the_first_and_uses_its_blob() {
    let world = world(&[]);
    let cache = Cache::new(world.settings.cache.as_ref().unwrap(), "org/repo");
    let etag = etag("m.gguf", &weights());
    let lock = cache.lock_blob(&etag, "m.gguf", || ()).unwrap();
    thread::scope(|scope| {
        let second = scope.spawn(|| world.contents("org/repo"));
        while !world.noted("waiting for another download") && !second.is_finished() {
            thread::sleep(Duration::from_millis(1));
        }
        fs::create_dir_all(world.cached("blobs")).unwrap();
        fs::write(cache.blob(&etag), weights()).unwrap();
        drop(lock);
        assert_eq!(second.join().unwrap(), weights());
    });
    assert_eq!(world.hub.downloads(), []);
}

#[test]
fn requests_go_through_the_proxy() {
    let (mut world, proxy) = (world(&[]), Mock::new(&[]));
    world.settings.proxy = Some(ureq::Proxy::new(&proxy.url).unwrap());
    world.resolve("org/repo").unwrap_err();
    assert!(world.hub.url.ends_with(&proxy.state().seen[0].path));
    assert_eq!(proxy.state().seen[0].method, "CONNECT");
    assert!(world.hub.state().seen.is_empty());
}
