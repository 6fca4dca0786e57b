//! Random replies in every format. `Model::parse` also cuts each at every position.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use tokenmill_tools::format::{Notation, Part, Placement, spell};
use tokenmill_tools::{FORMATS, Format, Syntax};

use crate::model::{MARKERS, Markers, Model};

const VOCABULARIES: [Markers; 3] = [Markers::Control, Markers::Added, Markers::Spelled];

fn draw(rng: &mut Rng, choices: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| choices[rng.usize(..choices.len())]).collect()
}

fn string(rng: &mut Rng) -> String {
    let choices = [
        "a",
        "é😀",
        " ",
        "\n",
        "\t",
        "\"",
        "\\",
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "1",
        "true",
        "<|",
        "\0",
        "\n</para",
        "</function>",
        "</tool_call>",
        "<tool_call>",
        "</think>",
        "[ARGS]",
        "<|end|>",
    ];
    draw(rng, &choices, 5)
}

fn value(rng: &mut Rng, depth: usize) -> Value {
    match rng.usize(..if depth == 0 { 6 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (rng.f64() * 1e-7).into(),
        4 | 5 => string(rng).into(),
        6 => (0..rng.usize(..3)).map(|_| value(rng, depth - 1)).collect(),
        _ => object(rng, depth - 1).into(),
    }
}

fn object(rng: &mut Rng, depth: usize) -> Map<String, Value> {
    let keys = ["name", "file path", "é", "-1", "true"];
    (0..rng.usize(..4)).map(|_| (rng.choice(keys).unwrap().into(), value(rng, depth))).collect()
}

fn schema(arguments: &Map<String, Value>) -> Value {
    let properties = arguments.iter().map(|(key, value)| match value {
        Value::String(_) => (key, json!({"type": "string"})),
        _ => (key, json!({"type": ["null", "boolean", "number", "array", "object"]})),
    });
    json!({"properties": properties.collect::<Value>()})
}

fn write(value: &Value, notation: Notation) -> String {
    let join = |items: Vec<String>| items.join(",");
    match (notation, value) {
        (Notation::Tags { open, after_key, close, end }, Value::Object(fields)) => {
            let tags = fields.iter().map(|(key, value)| {
                let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
                [open, key, after_key, &text, close].concat()
            });
            tags.chain([end.into()]).collect()
        }
        (Notation::BareKeys { quote }, Value::String(text)) => [quote, text, quote].concat(),
        (Notation::BareKeys { .. }, Value::Array(items)) => {
            format!("[{}]", join(items.iter().map(|item| write(item, notation)).collect()))
        }
        (Notation::BareKeys { .. }, Value::Object(fields)) => {
            let fields = fields.iter().map(|(key, it)| format!("{key}:{}", write(it, notation)));
            format!("{{{}}}", join(fields.collect()))
        }
        _ => value.to_string(),
    }
}

fn fixed(layout: &[Part]) -> String {
    spell(layout, "", "", "")
}

fn write_calls(rng: &mut Rng, format: &Format, names: &[&str], arguments: &Value) -> String {
    let calls = names.iter().map(|name| {
        let layout = rng.choice(format.layouts).unwrap();
        spell(layout, name, "a1b2c3d4e", &write(arguments, format.notation))
    });
    let calls = calls.collect::<Vec<_>>().join(&fixed(format.separator.unwrap_or_default()));
    [fixed(format.opening), calls, fixed(format.closing)].concat()
}

fn write_prose(syntax: &Syntax, reasoning: &str, text: &str) -> String {
    let (thinking, channels) = (syntax.thinking.unwrap(), syntax.format.channels());
    let next_header = channels.map_or_else(String::new, |channels| fixed(channels.start));
    let mut output = String::new();
    if !reasoning.is_empty() {
        let [before, after] = thinking.padding;
        output.extend([
            &fixed(thinking.open),
            reasoning,
            before,
            thinking.close,
            after,
            &next_header,
        ]);
    }
    match channels {
        _ if text.is_empty() => {}
        Some(it) => output.extend([&fixed(it.preamble), text, it.end, &next_header]),
        None => output.extend([text, syntax.format.gap]),
    }
    output
}

fn prose(rng: &mut Rng) -> String {
    let words = draw(rng, &["so", " ", "\n", "é", "<", "<tool", "</thi", "[TOOL", "<|", "{\""], 4);
    if rng.bool() { format!("A{words}.") } else { String::new() }
}

#[test]
fn a_written_reply_is_read_back_wherever_it_is_cut() {
    let mut rng = Rng::with_seed(5);
    for (format, markers) in FORMATS.into_iter().flat_map(|it| VOCABULARIES.map(|kind| (it, kind)))
    {
        let mut model = Model::new(format.name, markers);
        for _ in 0..6 {
            let arguments = object(&mut rng, 2);
            model.offer(schema(&arguments));
            let arguments = Value::from(arguments);
            let names = &["f", "g"][..if format.separator.is_some() { rng.usize(1..3) } else { 1 }];
            let reasoning = prose(&mut rng);
            let text =
                if format.placement == Placement::Bare { "".into() } else { prose(&mut rng) };
            let output = write_prose(&model.syntax, &reasoning, &text)
                + &write_calls(&mut rng, format, names, &arguments);

            let reply = model.parse(&output);
            assert_eq!((&reply.reasoning, &reply.text), (&reasoning, &text), "{output:?}");
            assert_eq!(reply.calls.iter().map(|call| &call.name).collect::<Vec<_>>(), names);
            for call in reply.calls {
                let parsed: Value = serde_json::from_str(&call.arguments).unwrap();
                assert_eq!((&parsed, call.is_whole), (&arguments, true), "{output:?}");
            }
        }
    }
}

#[test]
fn random_arguments_survive_and_are_never_closed_early() {
    let mut rng = Rng::with_seed(6);
    for format in FORMATS {
        let mut model = Model::new(format.name, Markers::Added);
        for _ in 0..200 {
            let arguments = object(&mut rng, 3);
            model.offer(schema(&arguments));
            let arguments = Value::from(arguments);
            let output = write_calls(&mut rng, format, &["f"], &arguments);
            let whole = model.parse_cut(&output, |_| rng.bool()).calls.remove(0);
            let parsed = serde_json::from_str::<Value>(&whole.arguments).ok();
            assert_eq!(parsed, Some(arguments), "{output:?}");

            let start: String = output.chars().take(rng.usize(..output.len())).collect();
            for call in model.parse_cut(&start, |_| false).calls {
                let is_json = serde_json::from_str::<Value>(&call.arguments).is_ok();
                assert!(if call.is_whole { call == whole } else { !is_json }, "{start:?}");
            }
        }
    }
}

/// `§` is in no marker, key or name, so each one must come out somewhere.
#[test]
fn a_damaged_reply_loses_nothing_wherever_it_is_cut() {
    let mut rng = Rng::with_seed(7);
    let noise: Vec<_> = MARKERS.split(' ').chain("§\n\"{}[]<>,:".split("")).collect();
    for (format, markers) in FORMATS.into_iter().flat_map(|it| VOCABULARIES.map(|kind| (it, kind)))
    {
        let model = Model::new(format.name, markers);
        for _ in 0..150 {
            let arguments = json!({"k": "§", "n": 1, "§": [{"§": "§"}]});
            let mut output = write_prose(&model.syntax, "§", "")
                + &write_calls(&mut rng, format, &["f", "g"], &arguments);
            for _ in 0..rng.usize(1..4) {
                let places: Vec<_> = output.char_indices().map(|(at, _)| at).collect();
                let start = rng.usize(..places.len());
                let end = (start + rng.usize(..4)).min(places.len() - 1);
                output
                    .replace_range(places[start]..places[end], &(draw(&mut rng, &noise, 2) + "§"));
            }
            let reply = model.parse_cut(&output, |_| false);
            assert_eq!(model.parse_cut(&output, |_| true), reply, "{output:?}");
            let count = |text: &str| text.matches('§').count();
            assert_eq!(count(&format!("{reply:?}")), count(&output), "{output:?} gave {reply:?}");
        }
    }
}
