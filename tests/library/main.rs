//! The Rust library, against transformers' stored results and against the command.

mod surface;

use std::process::Command;
use std::{env, fs, thread};

use serde_json::Value;
use tokenmill::ErrorKind::{InvalidInput, Load, NoRoom, TooLong, Unsupported};
use tokenmill::{Batch, EmbedOptions, Error, ErrorKind, Finish, Message, Model, Quant, Request};

fn fixture(path: &str) -> String {
    format!("{}/tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn load(name: &str) -> Model {
    Model::builder(fixture(&format!("{name}/hf"))).threads(1).load().unwrap()
}

fn expected(path: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(path)).unwrap()).unwrap()
}

fn list<T: serde::de::DeserializeOwned>(value: &Value) -> Vec<T> {
    serde_json::from_value(value.clone()).unwrap()
}

fn seeded(seed: u64) -> Request {
    Request::from("What turns the wheel?").temperature(1.5).seed(seed).max_tokens(16)
}

#[track_caller]
fn assert_close(found: &[f32], wanted: &[f32], tolerance: f32) {
    assert_eq!(found.len(), wanted.len());
    for (found, wanted) in found.iter().zip(wanted) {
        assert!((found - wanted).abs() <= tolerance, "{found} is not {wanted}");
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn a_reply_is_the_command_s_whole_or_streamed() {
    let name = fixture("llama/hf");
    let mut command = Command::new(env!("CARGO_BIN_EXE_tokenmill"));
    command.env("TOKENMILL_DEVICE", "cpu");
    command.args(["run", &name, "Hi", "--system=Be brief.", "--seed=3", "--max-tokens=16"]);
    let printed = String::from_utf8(command.arg("--quant=q8_0").output().unwrap().stdout).unwrap();

    let model = Model::builder(name).quant(Quant::Q8_0).load().unwrap();
    let messages = [Message::system("Be brief."), Message::user("Hi")];
    let request = Request::new(messages).seed(3).max_tokens(16);
    let whole = model.chat(request.clone()).unwrap();
    // The command escapes control characters.
    let pieces = Vec::from_iter(whole.text.split(char::is_control));
    assert!(whole.text.len() > 8 && pieces.iter().all(|piece| printed.contains(piece)));
    assert_eq!((whole.finish, whole.tokens.len(), whole.cached_tokens), (Finish::Length, 16, 0));

    let mut stream = model.stream(request).unwrap();
    drop(model);
    assert_eq!(String::from_iter(stream.by_ref().map(|delta| delta.unwrap().text)), whole.text);
    assert!(stream.next().is_none());
    let streamed = stream.into_reply().unwrap();
    assert_eq!(streamed.tokens, whole.tokens);
    assert!((1..whole.prompt_tokens).contains(&streamed.cached_tokens));
}

#[test]
fn each_setting_takes_effect() {
    let model = load("llama");
    let tokens = |request| model.chat(request).unwrap().tokens;
    let greedy = tokens(seeded(1).temperature(0.0));
    assert_ne!(tokens(seeded(1)), greedy);
    assert_ne!(tokens(seeded(1)), tokens(seeded(2)));
    for narrow in [seeded(1).top_k(1), seeded(1).top_p(1e-6), seeded(1).min_p(1.0)] {
        assert_eq!(tokens(narrow), greedy);
    }
    assert_ne!(tokens(seeded(1).temperature(0.0).repetition_penalty(0.1)), greedy);

    let stopped = model.chat(seeded(1).regex("one two three").stop("x").stop(" tw")).unwrap();
    assert_eq!((&*stopped.text, stopped.finish), ("one", Finish::Stop));
    let schema = r#"{"properties": {"a": {"const": 1}}, "required": ["a"], "type": "object",
        "additionalProperties": false}"#;
    let reply = model.chat(seeded(1).json_schema(schema).max_tokens(400)).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&reply.text).unwrap(), serde_json::json!({"a": 1}));
}

#[test]
fn thinking_is_switched_and_kept_apart_from_the_answer() {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture("llama/hf")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let template = "{% for m in messages %}{{ m.content }}{% endfor %}<think>\
        {% if enable_thinking is false %}</think>{% endif %}";
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let model = Model::load(folder.path()).unwrap();
    let [on, off] = [true, false].map(|is_on| model.chat(seeded(1).thinking(is_on)).unwrap());
    assert!(on.text.is_empty() && !on.reasoning.is_empty(), "{on:?}");
    assert!(!off.text.is_empty() && off.reasoning.is_empty(), "{off:?}");
}

#[test]
fn company_and_async_runtimes_change_no_reply() {
    let model = load("qwen3_5");
    let ask = |seed| model.chat(seeded(seed)).unwrap().tokens;
    let alone = [0, 1, 2, 3].map(ask);
    let abandoned = model.stream(seeded(9).max_tokens(2000)).unwrap();
    let together = thread::scope(|scope| {
        [0, 1, 2, 3].map(|seed| scope.spawn(move || ask(seed))).map(|it| it.join().unwrap())
    });
    drop(abandoned);
    assert_eq!(together, alone);

    let whole_life = || async {
        assert_eq!(load("bert").embed(["a"]).unwrap().len(), 1);
        load("qwen3_5").chat(seeded(0)).unwrap().tokens
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(whole_life()), alone[0]);
    assert_eq!(futures::executor::block_on(whole_life()), alone[0]);
}

#[test]
fn pictures_and_sounds_reach_the_model() {
    let case = &expected("idefics3/expected-media.json")[0];
    let (picture, text) = (&case["parts"][0]["file"], &case["parts"][1]["text"]);
    let picture = fs::read(fixture(&format!("vision-media/{}", picture.as_str().unwrap())));
    let message = Message::user(text.as_str().unwrap()).image(picture.unwrap());
    let wanted = list::<u32>(&case["reply"]);
    let request = Request::from(message.clone()).temperature(0.0).max_tokens(wanted.len());
    let gguf = Model::builder(fixture("idefics3/model.gguf"));
    let model = gguf.mmproj(fixture("idefics3/mmproj.gguf")).load().unwrap();
    assert_eq!(model.chat(request).unwrap().tokens, wanted);
    let twice = Request::new([message.clone(), Message::assistant("So."), message]).max_tokens(1);
    assert!(model.chat(twice).unwrap().prompt_tokens > 2 * list::<u32>(&case["tokens"]).len() - 16);
    assert_fails(model.chat(Message::user("?").image("no picture")), InvalidInput, "message 0");

    let (model, sound) = (load("qwen2_audio"), fs::read(fixture("qwen2_audio/word.wav")).unwrap());
    let length = |message| model.chat(Request::new([message]).max_tokens(1)).unwrap().prompt_tokens;
    assert!(length(Message::user("?").audio(sound)) > length(Message::user("?")) + 8);
}

#[test]
fn embeddings_are_those_of_sentence_transformers() {
    let (model, cases) = (load("bert"), list::<Value>(&expected("bert/expected.json")));
    let texts = Vec::from_iter(cases.iter().map(|case| case["text"].as_str().unwrap()));
    let raw = model.embed_with(&texts, &EmbedOptions::new().normalize(false).dimensions(3));
    for ((case, vector), raw) in cases.iter().zip(model.embed(&texts).unwrap()).zip(raw.unwrap()) {
        assert_close(&vector, &list(&case["embedding"]), 1e-4);
        assert_close(&raw, &list(&case["output"])[..3], 1e-4);
    }

    let mut many = Vec::from_iter((0..300).map(|number| number.to_string()));
    let vectors = model.embed(&many).unwrap();
    assert_eq!((vectors.len(), &vectors[299]), (300, &model.embed(["299"]).unwrap()[0]));
    many[290] = "mill ".repeat(1000);
    assert_fails(model.embed(&many), TooLong, "index 290");
    let cut = |text| model.embed_with([text], &EmbedOptions::new().truncate(true)).unwrap();
    assert_eq!(cut("mill ".repeat(1000)), cut("mill ".repeat(500)));
    assert!(model.embed([""; 0]).unwrap().is_empty());
}

#[test]
fn a_context_gives_the_logits_of_transformers_through_forks_and_cuts() {
    for name in ["llama", "qwen3_5", "mistral-window"] {
        let (model, wanted) = (load(name), expected(&format!("{name}/expected.json")));
        let tokens = list::<u32>(&wanted["tokens"]);
        let mut context = model.context(3 * tokens.len(), 3).unwrap();
        let [whole, parts] = [(); 2].map(|()| context.sequence().unwrap());
        let mut batch = Batch::new();
        batch.push(parts, &tokens[..205], 2).push(whole, &tokens, tokens.len());
        let logits = context.step(&batch).unwrap();
        let logprobs = logits.rows(whole).zip(&tokens[1..]).map(|(row, &next)| {
            row[next as usize] - row.iter().map(|logit| logit.exp()).sum::<f32>().ln()
        });
        assert_close(&Vec::from_iter(logprobs), &list(&wanted["logprobs"]), 0.05);
        assert_eq!(logits.last(parts), logits.rows(whole).nth(204));
        let last = logits.last(whole).unwrap().to_vec();

        let fork = context.fork(parts).unwrap();
        context.truncate(fork, 197).unwrap();
        batch.clear();
        batch.push(parts, &[1, 2], 0).push(fork, &tokens[197..], 1);
        let logits = context.step(&batch).unwrap();
        assert_eq!((logits.last(fork), logits.last(parts)), (Some(&last[..]), None));
        assert_eq!([fork, parts].map(|it| context.len(it).unwrap()), [tokens.len(), 207]);
        if name != "llama" {
            assert_fails(context.truncate(fork, 1), Unsupported, "no further");
        }
        context.truncate(fork, 0).unwrap();
        assert_eq!(context.len(fork).unwrap(), 0);
    }
}

#[test]
fn a_bad_step_changes_nothing() {
    let model = Model::builder(fixture("llama/hf")).ctx(200).load().unwrap();
    assert_fails(model.context(0, 1), InvalidInput, "at least one");
    assert_fails(model.context(usize::MAX, usize::MAX), NoRoom, "is free");
    let mut context = model.context(32, 2).unwrap();
    let removed = context.sequence().unwrap();
    context.remove(removed).unwrap();
    let [own, other] = [(); 2].map(|()| context.sequence().unwrap());
    assert_fails(context.fork(own), NoRoom, "limit of 2");
    let foreign = model.context(32, 1).unwrap().sequence().unwrap();
    let first = context.step(Batch::new().push(other, &[5], 1)).unwrap().last(other).unwrap();
    let first = first.to_vec();

    for (sequence, tokens, rows, kind, words) in [
        (removed, &[1][..], 1, InvalidInput, "was removed"),
        (foreign, &[1], 1, InvalidInput, "another context"),
        (own, &[1], 1, InvalidInput, "same sequence"),
        (other, &[], 0, InvalidInput, "no tokens"),
        (other, &[1], 2, InvalidInput, "2 rows"),
        (other, &[99_999_999], 1, InvalidInput, "vocabulary"),
        (other, &[1; 200], 1, TooLong, "201"),
        (other, &[1; 199], 1, NoRoom, "full"),
    ] {
        let mut batch = Batch::new();
        batch.push(own, &[9], 1).push(sequence, tokens, rows);
        assert_fails(context.step(&batch), kind, words);
    }
    assert_fails(context.step(&Batch::new()), InvalidInput, "empty");
    assert_eq!(context.step(Batch::new().push(own, &[5], 1)).unwrap().last(own), Some(&first[..]));
}

#[test]
fn bad_input_is_refused_by_name() {
    let builder = || Model::builder(fixture("llama/hf"));
    assert_fails(Model::load("./absent.gguf"), Load, "absent.gguf");
    assert_fails(Model::load(fixture("README.md")), Load, "README.md");
    assert_fails(builder().threads(0).load(), Load, "threads");
    assert_fails(builder().ctx(0).load(), Load, "ctx");
    assert_fails(builder().ctx(usize::MAX).load(), Load, "ctx");
    assert_fails(builder().cache_memory(1).load(), Load, "cache-memory");

    let (model, encoder) = (builder().ctx(64).load().unwrap(), load("bert"));
    assert_fails(model.chat("mill ".repeat(100)), TooLong, "64");
    assert_fails(model.chat(Vec::new()), InvalidInput, "no messages");
    assert_fails(model.chat(Request::raw("")), InvalidInput, "empty");
    assert_fails(model.chat(Request::raw("a").thinking(true)), InvalidInput, "thinking");
    assert_fails(model.chat(seeded(1).temperature(f32::NAN)), InvalidInput, "temperature");
    assert_fails(model.chat(seeded(1).json_schema("{")), InvalidInput, "not JSON");
    assert_fails(model.chat(seeded(1).regex("(")), InvalidInput, "regular expression");
    assert_fails(model.detokenize(&[u32::MAX]), InvalidInput, "vocabulary");
    assert_fails(encoder.embed(["a", ""]), InvalidInput, "index 1 is empty");
    assert_fails(encoder.chat("a"), Unsupported, "cannot generate");
    assert_fails(encoder.context(32, 1), Unsupported, "no logits");
    assert_fails(load("bert-classifier").embed(["a"]), Unsupported, "embeddings");

    let tokens = model.tokenize("The mill<|im_end|>", true).unwrap();
    assert!(model.end_tokens().contains(tokens.last().unwrap()));
    assert_eq!(model.detokenize(&tokens).unwrap(), "The mill");
    let reply = model.chat(Request::raw("The mill<|im_end|>").max_tokens(0)).unwrap();
    assert_eq!((reply.prompt_tokens, reply.tokens.len()), (tokens.len(), 0));
}

/// It runs itself again, since the harness does not capture what is written straight to a stream.
#[test]
fn warnings_are_events_and_are_not_printed() {
    const MODE: &str = "TOKENMILL_TEST_MODE";
    if let Ok(mode) = env::var(MODE) {
        if mode == "subscribed" {
            tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        }
        let model = Model::builder(fixture("llama/hf")).threads(100_000).load().unwrap();
        return drop(model.chat(seeded(1)).unwrap());
    }
    let [plain, subscribed] = ["plain", "subscribed"].map(|mode| {
        let mut command = Command::new(env::current_exe().unwrap());
        let output =
            command.args(["warnings_are", "--nocapture"]).env(MODE, mode).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    });
    assert_eq!(plain, "");
    assert!(subscribed.contains("is lowered to"), "{subscribed}");
}
