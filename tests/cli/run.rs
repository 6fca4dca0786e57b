use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{FOLDER, GGUF, Outcome, Served, edited_checkpoint, outcome, tokenmill};

const GREEDY: [&str; 4] = ["run", GGUF, "--temperature=0", "--max-tokens=24"];

fn greedy(args: &[&str]) -> Outcome {
    outcome(&[&GREEDY, args].concat())
}

fn piped(input: &[u8]) -> Outcome {
    let mut child = tokenmill(&GREEDY).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    Outcome::of(child)
}

fn answer(served: &Served, messages: Value) -> String {
    let request = json!({"messages": messages, "temperature": 0, "max_tokens": 24});
    let reply = served.post("/v1/chat/completions", &request).1;
    reply["choices"][0]["message"]["content"].as_str().unwrap().into()
}

/// What `run` prints for `text`.
fn shown(text: &str) -> String {
    let show = |c: char| match c {
        '\r' => String::new(),
        c if c.is_control() && c != '\n' && c != '\t' => format!("\\u{{{:x}}}", c as u32),
        c => c.into(),
    };
    text.chars().map(show).collect::<String>() + "\n"
}

#[test]
fn the_answer_is_the_servers() {
    let messages =
        json!([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "hi"}]);
    let expected = answer(&Served::ready(&[GGUF]), messages);
    assert!(!expected.is_empty());
    assert_eq!(greedy(&["hi", "--system", "Be brief"]).succeeds().stdout, shown(&expected));
}

#[test]
fn piped_input_is_the_prompt() {
    let expected = greedy(&["one\n\ntwo"]).succeeds().stdout;
    assert_eq!(piped("\u{feff}one\n\ntwo\r\n".as_bytes()).succeeds().stdout, expected);
    piped(b" \n").fails_with("the prompt is empty");
    piped(b"\xff\xfe").fails_with("UTF-8");
}

#[test]
fn a_seed_repeats_the_answer() {
    let seeded = |seed| outcome(&["run", FOLDER, "hi", "--max-tokens=24", seed]).succeeds().stdout;
    assert_eq!(seeded("--seed=0"), seeded("--seed=0"));
    assert_ne!(seeded("--seed=0"), seeded("--seed=1"));
}

#[test]
fn control_characters_from_the_model_never_reach_the_terminal() {
    let run = outcome(&["run", GGUF, "hi", "--temperature=2", "--seed=1", "--max-tokens=300"]);
    let text = run.succeeds().stdout;
    assert!(text.contains("\\u{"), "the toy model wrote no control character: {text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
}

#[test]
fn limits_are_reported() {
    assert!(greedy(&["hi"]).succeeds().stderr.contains("cut off by --max-tokens"));
    assert!(greedy(&["hi", "--ctx=28"]).succeeds().stderr.contains("the end of the context"));
    greedy(&["hi", "--ctx=4"]).fails_with("Shorten the prompt");
}

#[test]
fn closed_pipes_are_no_error() {
    let closed = || std::io::pipe().unwrap().1;
    let mut command = tokenmill(&GREEDY);
    command.args(["hi", "--threads=100000"]).stdout(closed()).stderr(closed());
    assert_eq!(command.status().unwrap().code(), Some(0));
}

#[test]
fn a_model_without_a_usable_template_continues_the_text() {
    for template in [Value::Null, "{% broken".into()] {
        let model =
            edited_checkpoint("tokenizer_config.json", |json| json["chat_template"] = template);
        let model = model.path().to_str().unwrap();
        let run = outcome(&["run", model, "hi", "--temperature=0", "--max-tokens=4"]).succeeds();
        assert!(run.stderr.contains("no chat template") && run.stdout.len() > 1);
        outcome(&["run", model, "hi", "--system=x"]).fails_with("Leave out --system");
    }
}

#[cfg(unix)]
#[test]
fn a_terminal_chat_remembers_until_it_is_cleared() {
    let served = Served::ready(&[GGUF]);
    let user = |text| json!({"role": "user", "content": text});
    let first = answer(&served, json!([user("one")]));
    let history = json!([user("one"), {"role": "assistant", "content": first}, user("two")]);
    let (second, alone) = (answer(&served, history), answer(&served, json!([user("two")])));
    assert_ne!(second, alone);

    let terminal = nix::pty::openpty(None, None).unwrap();
    let child = tokenmill(&GREEDY).arg("--ctx=200").stdin(terminal.slave).spawn().unwrap();
    let mut keyboard = std::fs::File::from(terminal.master);
    write!(keyboard, "one\n{}\ntwo\n/clear\ntwo\n/exit\n", "~".repeat(300)).unwrap();
    let chat = Outcome::of(child).succeeds();
    let turns = ["", &shown(&first), "", &shown(&second), "", &shown(&alone), ""];
    assert_eq!(chat.stdout, turns.join("\n> "));
    assert!(chat.stderr.contains("Type /clear"), "{}", chat.stderr);
}
