//! Prefill and decode on different workers.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};

use crate::support::{
    GGUF, Served, assert_has, edited_copy, endless_checkpoint, eventually, fixture, refusal,
    text_of, tokenmill,
};

const KEY: &str = "--transfer-key=known-to-both-workers";
const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";
const HELD: &str = "tokenmill_transfers_held";
const RECEIVED: &str = "tokenmill_transfer_received_tokens_total";

fn worker(model: &str, flags: &[&str]) -> Served {
    Served::ready(&[&[model, KEY, "--threads=1"], flags].concat())
}

fn decoder(model: &str, peer: &str, flags: &[&str]) -> Served {
    worker(model, &[flags, &["--transfer-peer", peer]].concat())
}

/// 129 tokens, of which no other `first` shares any.
fn completion(first: u32) -> Value {
    let prompt = Vec::from_iter([first].into_iter().chain(10..138));
    json!({"prompt": prompt, "max_tokens": 8, "logprobs": 3, "seed": 1, "ignore_eos": true})
}

fn chat(content: impl Into<Value>) -> Value {
    let messages = json!([{"role": "user", "content": content.into()}]);
    json!({"messages": messages, "max_tokens": 8, "logprobs": true, "top_logprobs": 3, "seed": 1,
           "n": 2, "ignore_eos": true})
}

fn about_a_picture() -> Value {
    let url = format!("file://{}", fixture("vision-media/wide.png"));
    chat(json!([{"type": "image_url", "image_url": {"url": url}}]))
}

fn with(mut request: Value, field: &str, value: Value) -> Value {
    request[field] = value;
    request
}

fn naming(peer: &str, request: Value) -> Value {
    let (host, port) = peer.rsplit_once(':').unwrap();
    with(request, "disaggregate_info", json!({"prefill_ip": host, "prefill_connector_port": port}))
}

/// The prefill request that vllm-router makes of `request`, and then the decode request.
fn routed(prefill: &Served, route: &str, request: Value) -> Value {
    let limit = if route == "/v1/responses" { "max_output_tokens" } else { "max_tokens" };
    let params = json!({"do_remote_decode": true, "do_remote_prefill": false, "remote_host": null,
                        "remote_engine_id": null, "remote_block_ids": null, "remote_port": null});
    let first = with(with(request.clone(), limit, 1.into()), "kv_transfer_params", params);
    let (status, reply) = prefill.post(route, &first);
    assert_eq!(status, 200, "{reply}");
    with(request, "kv_transfer_params", reply["kv_transfer_params"].clone())
}

/// What a worker says, and how many prompt tokens it computed for that.
#[track_caller]
fn ask(served: &Served, route: &str, request: &Value) -> (Value, f64) {
    let count = |name| served.metric(&format!("tokenmill_{name}_tokens_total"));
    let before = count("prompt") - count("cached");
    let (status, reply) = served.post(route, request);
    assert_eq!(status, 200, "{reply}");
    let said = match reply["choices"].as_array() {
        Some(choices) => choices.iter().map(|choice| choice["logprobs"].clone()).collect(),
        None => reply.pointer("/output/0/content").unwrap_or(&reply["content"]).clone(),
    };
    assert!(!said[0].is_null(), "{reply}");
    (said, count("prompt") - count("cached") - before)
}

/// `request` gets the reply that `local` gives to `plain`. Gives the prompt tokens computed.
#[track_caller]
fn same(local: &Served, decode: &Served, route: &str, request: &Value) -> f64 {
    let mut plain = request.clone();
    let fields = plain.as_object_mut().unwrap();
    fields.retain(|name, _| name != "disaggregate_info" && name != "kv_transfer_params");
    let (said, computed) = ask(decode, route, request);
    assert_eq!(said, ask(local, route, &plain).0);
    computed
}

#[test]
fn a_decode_worker_gives_the_local_bits_and_computes_one_token() {
    let models: [(_, &[&str]); 5] = [
        ("llama/model.gguf", &["--replicas=2"]),
        ("llama/model.gguf", &["--cache-type=int8"]),
        ("gemma3/model.gguf", &[]),
        ("qwen3_5/hf", &[]),
        ("qwen3_5/hf", &["--draft=mtp"]),
    ];
    for (model, flags) in models {
        let model = fixture(model);
        let (local, prefill) =
            (Served::ready(&[&[&*model], flags].concat()), worker(&model, flags));
        let decode = decoder(&model, &prefill.address, flags);
        let salted = |salt: &str| with(chat("one two ".repeat(15)), "cache_salt", salt.into());
        for (route, request) in [
            (COMPLETIONS, routed(&prefill, COMPLETIONS, completion(1))),
            (COMPLETIONS, naming(&prefill.address, completion(2))),
            (CHAT, routed(&prefill, CHAT, salted("a"))),
            (CHAT, naming(&prefill.address, salted("b"))),
        ] {
            assert_eq!(same(&local, &decode, route, &request), 1.0, "{model} {flags:?} {request}");
        }
        let prompts = decode.metric("tokenmill_prompt_tokens_total");
        assert_eq!((decode.metric(RECEIVED), prefill.metric(HELD)), (prompts - 4.0, 0.0));
        assert_eq!(
            decode.metric("tokenmill_transfer_received_bytes_total"),
            prefill.metric("tokenmill_transfer_sent_bytes_total")
        );
    }
}

#[test]
fn pages_move_for_responses_messages_and_pictures() {
    let (model, media) = (fixture("idefics3/hf"), fixture("vision-media"));
    let flags = ["--media-folder", &media];
    let (local, prefill) = (worker(&model, &flags), worker(&model, &flags));
    let decode = decoder(&model, &prefill.address, &flags);
    let messages = json!([{"role": "user", "content": "three four ".repeat(9)}]);
    // The router's limit of one token is below this minimum.
    let response = json!({"input": "five ".repeat(20), "max_output_tokens": 16, "min_tokens": 4,
                          "seed": 1});
    for (route, request) in [
        (CHAT, about_a_picture()),
        ("/v1/messages", json!({"messages": messages, "max_tokens": 8, "seed": 1})),
        ("/v1/responses", response),
    ] {
        assert_eq!(same(&local, &decode, route, &routed(&prefill, route, request)), 1.0, "{route}");
    }
}

#[test]
fn a_peer_that_prepares_pictures_differently_has_another_model() {
    let (model, media) = (fixture("idefics3/hf"), fixture("vision-media"));
    let darken = |settings: &mut Value| settings["image_mean"] = json!([0.9, 0.9, 0.9]);
    let other = edited_copy(&model, "preprocessor_config.json", darken);
    let flags = ["--media-folder", &media];
    let (local, prefill) = (worker(&model, &flags), worker(text_of(other.path()), &flags));
    let mut decode = decoder(&model, &prefill.address, &flags);
    same(&local, &decode, CHAT, &naming(&prefill.address, about_a_picture()));
    decode.wait_for("differ");
}

#[test]
fn pages_serve_only_the_adapter_that_they_were_computed_with() {
    let lora =
        |name, folder| format!("--lora={name}={}/peft", fixture(&format!("adapters/{folder}")));
    let [plain, activated] = ["plain", "activated"].map(|name| lora(name, name));
    let [ours, theirs] = ["patterns", "plain"].map(|folder| lora("namesake", folder));
    let local = worker(GGUF, &[&plain, &activated, &ours]);
    let prefill = worker(GGUF, &[&plain, &activated, &theirs]);
    let decode = decoder(GGUF, &prefill.address, &[&plain, &activated, &ours]);
    let expected = std::fs::read(fixture("adapters/activated/expected.json")).unwrap();
    // Of 120 tokens, with the trigger.
    let prompt = serde_json::from_slice::<Value>(&expected).unwrap()["tokens"].take();
    for (name, computed) in [("plain", 1.0), ("activated", 1.0), ("namesake", 120.0)] {
        let request = with(with(completion(1), "prompt", prompt.clone()), "model", name.into());
        let salted = |way| with(request.clone(), "cache_salt", format!("{name} {way}").into());
        for request in [
            routed(&prefill, COMPLETIONS, salted("routed")),
            naming(&prefill.address, salted("direct")),
        ] {
            assert_eq!(same(&local, &decode, COMPLETIONS, &request), computed, "{name}");
        }
    }
}

#[test]
fn an_unlisted_peer_is_never_contacted() {
    let bystander = TcpListener::bind("127.0.0.1:0").unwrap();
    bystander.set_nonblocking(true).unwrap();
    let (address, local) = (bystander.local_addr().unwrap(), Served::ready(&[GGUF]));
    // One has the right host and one the right port.
    let others = ["--transfer-peer", &format!("127.0.0.2:{}", address.port())];
    let mut decode = decoder(GGUF, &local.address, &others);
    let params = json!({"do_remote_prefill": true, "remote_host": "localhost",
                        "remote_port": address.port(), "remote_request_id": "1"});
    let named = naming(&address.to_string(), completion(1));
    for request in [&named, &with(completion(2), "kv_transfer_params", params)] {
        assert_eq!(same(&local, &decode, COMPLETIONS, request), 129.0);
        decode.wait_for("no --transfer-peer lists it");
        ask(&local, COMPLETIONS, request);
    }
    assert_eq!(bystander.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_peer_with_another_model_or_key_leaves_the_prompt_to_be_computed() {
    let other_key = Served::ready(&[GGUF, "--transfer-key=known-to-one-worker"]);
    let (other_model, local) = (worker(GGUF, &["--cache-type=int8"]), Served::ready(&[GGUF]));
    let more = ["--transfer-peer", &other_key.address];
    let mut decode = decoder(GGUF, &other_model.address, &more);
    for (first, peer, words) in [(1, &other_key, "not signed"), (3, &other_model, "differ")] {
        let direct = naming(&peer.address, completion(first));
        for request in [direct, routed(peer, COMPLETIONS, completion(first + 1))] {
            assert_eq!(same(&local, &decode, COMPLETIONS, &request), 129.0);
            decode.wait_for(words);
        }
        assert_eq!(peer.metric("tokenmill_transfer_sent_bytes_total"), 0.0);
    }
}

/// The next caller, and the head of its call.
fn overhear(listener: &TcpListener) -> (TcpStream, String) {
    let caller = listener.accept().unwrap().0;
    let lines = BufReader::new(&caller).lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\r\n");
    (caller, head)
}

/// Gives the whole answer.
fn call(peer: &str, head: &str, body: &str) -> Vec<u8> {
    let (mut stream, mut answer) = (TcpStream::connect(peer).unwrap(), Vec::new());
    // Without chunks, an edit changes the frames themselves.
    write!(stream, "{}\r\n\r\n{body}", head.replacen("HTTP/1.1", "HTTP/1.0", 1)).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    answer
}

/// Passes one call on to `peer`, and gives the caller what `edit` makes of the answer.
fn relay(listener: &TcpListener, peer: &str, edit: impl FnOnce(&mut Vec<u8>)) {
    let (mut caller, head) = overhear(listener);
    let mut answer = call(peer, &head, "");
    edit(&mut answer);
    // The caller hangs up at the first fault.
    let _ = caller.write_all(&answer);
}

#[test]
fn an_overheard_signature_is_good_for_no_other_body() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (prefill, decode) = (worker(GGUF, &[]), decoder(GGUF, &address, &[]));
    let request = with(naming(&address, completion(1)), "stream", true.into());
    let _waiting = decode.begin(&request);
    let (head, body) = (overhear(&listener).1, request.to_string());
    // If the last were parsed, it would get a 400.
    for (body, status) in
        [(&body, "200"), (&body.replace("137", "138"), "403"), (&body.replace('{', "("), "403")]
    {
        let answer = call(&prefill.address, &head, body);
        assert_eq!(String::from_utf8_lossy(&answer[9..12]), status, "{body}");
    }
}

#[test]
fn a_transfer_that_is_cut_corrupt_or_redirected_changes_no_bit() {
    let [listener, bystander] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, elsewhere) = (listener.local_addr().unwrap(), bystander.local_addr().unwrap());
    let (local, prefill) = (Served::ready(&[GGUF]), worker(GGUF, &[]));
    let mut decode = decoder(GGUF, &address.to_string(), &[]);
    let redirect = format!("HTTP/1.1 307 Moved\r\nlocation: http://{elsewhere}/\r\n\r\n");
    // Each of the four entries has about 17,000 bytes.
    type Edit<'a> = &'a (dyn Fn(&mut Vec<u8>) + Sync);
    let edits: [(Edit, _, _); 6] = [
        (&|_| {}, 1.0, ""),
        (&|answer| answer.truncate(40_000), 65.0, "cut off"),
        (&|answer| answer[25_000] ^= 1, 97.0, "corrupt"),
        (&|answer| _ = answer.remove(5000), 129.0, "corrupt"),
        (&|answer| answer.clear(), 129.0, "fell short"),
        (&|answer| *answer = redirect.clone().into(), 129.0, "307"),
    ];
    for (first, (edit, computed, words)) in (1..).zip(edits) {
        let mut request = routed(&prefill, COMPLETIONS, completion(first));
        request["kv_transfer_params"]["remote_port"] = address.port().into();
        let peer = &prefill.address;
        thread::scope(|scope| {
            scope.spawn(|| relay(&listener, peer, edit));
            assert_eq!(same(&local, &decode, COMPLETIONS, &request), computed, "edit {first}");
        });
        decode.wait_for(words);
    }
    bystander.set_nonblocking(true).unwrap();
    assert_eq!(bystander.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_request_that_waits_for_its_peer_holds_up_nobody() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let decode = decoder(GGUF, &address, &["--max-running=1"]);
    let mut waiting = decode.begin(&with(naming(&address, completion(1)), "stream", true.into()));
    let call = listener.accept().unwrap();
    assert_eq!(ask(&decode, COMPLETIONS, &completion(2)).1, 129.0);
    drop(call);
    assert_eq!(waiting.events().last().unwrap(), "[DONE]");
}

#[test]
fn a_client_that_leaves_cancels_the_peers_work() {
    let folder = endless_checkpoint();
    let prefill = worker(text_of(folder.path()), &[]);
    let decode = decoder(text_of(folder.path()), &prefill.address, &[]);
    // Computing it would take many minutes.
    let request = json!({"prompt": vec![5; 200_000], "stream": true});
    let waiting = decode.begin(&naming(&prefill.address, request));
    eventually(|| prefill.metric("vllm:num_requests_running") == 1.0);
    drop(waiting);
    eventually(|| decode.metric(r#"tokenmill_transfers_total{outcome="cancelled"}"#) == 1.0);
    eventually(|| prefill.metric(r#"tokenmill_requests_total{outcome="cancelled"}"#) == 1.0);
    eventually(|| prefill.metric("vllm:num_requests_running") == 0.0);
}

#[test]
fn held_pages_are_bounded_and_expire() {
    // Room for six entries.
    let prefill = worker(GGUF, &["--transfer-memory=110kB"]);
    let (local, brief) = (Served::ready(&[GGUF]), worker(GGUF, &["--transfer-expiry=0.05"]));
    let mut decode = decoder(GGUF, &prefill.address, &["--transfer-peer", &brief.address]);
    let requests = [1, 2, 3].map(|first| routed(&prefill, COMPLETIONS, completion(first)));
    assert_eq!(prefill.metric(HELD), 2.0);
    let computed = requests.map(|request| same(&local, &decode, COMPLETIONS, &request));
    assert_eq!(computed, [1.0, 65.0, 129.0]);
    let request = routed(&prefill, COMPLETIONS, completion(4));
    assert_eq!(same(&local, &decode, COMPLETIONS, &request), 1.0);

    let request = routed(&brief, COMPLETIONS, completion(5));
    eventually(|| brief.metric(HELD) == 0.0);
    assert_eq!(same(&local, &decode, COMPLETIONS, &request), 129.0);
    decode.wait_for("expired");
}

#[test]
fn peers_need_no_api_key_and_clients_cannot_pass_for_peers() {
    let (local, prefill) = (Served::ready(&[GGUF]), worker(GGUF, &["--api-key=for-clients"]));
    let by_name = prefill.address.replace("127.0.0.1", "localhost");
    let decode = decoder(GGUF, &by_name, &[]);
    for (first, peer) in [(1, &by_name), (2, &prefill.address)] {
        assert_eq!(same(&local, &decode, COMPLETIONS, &naming(peer, completion(first))), 1.0);
    }
    for served in [&prefill, &local] {
        for path in ["/transfer/v1/text_completion", "/transfer/v1/held/1"] {
            assert_eq!(served.post(path, &completion(1)).0, 403);
        }
    }
}

#[test]
fn bad_transfer_flags_and_fields_are_refused() {
    for (flags, words) in [
        (&["--transfer-key=short"][..], "at least 16 bytes"),
        (&[KEY, "--transfer-peer=prefill"], "HOST:PORT"),
        (&["--transfer-peer=localhost:1"], "--transfer-key"),
    ] {
        assert_has(&refusal(tokenmill(&["serve", GGUF]).args(flags)), words);
    }
    let served = worker(GGUF, &[]);
    let streamed = with(completion(1), "stream", true.into());
    for (params, expected) in [
        (json!({"do_remote_decode": true}), 400),
        (json!({"remote_port": 65536}), 422),
        (json!([]), 422),
    ] {
        let request = with(streamed.clone(), "kv_transfer_params", params);
        let (status, reply) = served.post(COMPLETIONS, &request);
        assert_eq!(status, expected, "{reply}");
        assert_has(reply["error"]["param"].as_str().unwrap(), "kv_transfer_params");
    }
}
