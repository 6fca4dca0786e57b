//! What a model writes, through the streaming parser of every format.
//!
//! An input is a byte for the format, a byte of options, and the model's text. Or it is JSON with a
//! tool's `parameters`, and the text is drawn from the grammar that enforces a call to that tool.

use std::sync::{Arc, LazyLock};

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::constraint::{self, Demands};
use tokenmill_tools::format::{Notation, THINK_BRACKETS, THINK_TAGS, THOUGHT_CHANNEL, spell};
use tokenmill_tools::{FORMATS, Parser, Piece, Start, Syntax, Tool};

use super::replies::{COMPILERS, MARKERS, assert_matches, assert_no_panic, draw};
use super::support::{bytes, rng_for};

/// Each format with each vocabulary.
static SYNTAXES: LazyLock<Vec<Syntax>> = LazyLock::new(|| {
    let syntax = |index: usize| {
        let format = FORMATS[index / COMPILERS.len()];
        let thinking = match format.name {
            "gemma" => &THOUGHT_CHANNEL,
            name if name.starts_with("mistral") => &THINK_BRACKETS,
            _ => &THINK_TAGS,
        };
        Syntax::new(format, Some(thinking), tokenizer(index))
    };
    (0..FORMATS.len() * COMPILERS.len()).map(syntax).collect()
});

static TOOLS: LazyLock<Arc<[Tool]>> = LazyLock::new(|| {
    let scalars =
        json!({"s": {"type": "string"}, "n": {"$ref": "#/$defs/n"}, "e": {"enum": [1, "a"]}});
    let scalars =
        json!({"properties": scalars, "$defs": {"n": {"type": "number", "nullable": true}}});
    let nested =
        json!({"additionalProperties": {"anyOf": [{"type": "array"}, {"type": "object"}]}});
    let tool = |(name, parameters)| json!({"function": {"name": name, "parameters": parameters}});
    Tool::list(&[("f", scalars), ("nested", nested)].map(tool)).unwrap().into()
});

fn tokenizer(syntax: usize) -> &'static Tokenizer {
    COMPILERS[syntax % COMPILERS.len()].tokenizer()
}

pub fn check(input: &[u8]) -> bool {
    match (serde_json::from_slice(input), input) {
        (Ok(request @ Value::Object(_)), _) => check_drawn(&request, input).is_some(),
        (_, [syntax, options, text @ ..]) => check_written(
            usize::from(*syntax) % SYNTAXES.len(),
            *options,
            &String::from_utf8_lossy(text),
        ),
        _ => false,
    }
}

#[derive(Debug, Default, PartialEq)]
struct Reply {
    reasoning: String,
    text: String,
    calls: Vec<Call>,
}

#[derive(Debug, PartialEq)]
struct Call {
    name: String,
    arguments: String,
    is_whole: bool,
}

/// Each token comes with whether it is a control token.
fn parse<'a>(mut parser: Parser, tokens: impl Iterator<Item = (&'a str, bool)>) -> Reply {
    let (mut reply, mut pieces) = (Reply::default(), Vec::new());
    tokens.for_each(|(text, is_control)| parser.push(text, is_control, &mut pieces));
    parser.finish(&mut pieces);
    for piece in pieces {
        let open = reply.calls.last_mut().filter(|call| !call.is_whole);
        match piece {
            Piece::Reasoning(text) => reply.reasoning += &text,
            Piece::Text(text) => reply.text += &text,
            Piece::Arguments(text) => open.expect("a call is open").arguments += &text,
            Piece::CallEnd => open.expect("a call is open").is_whole = true,
            Piece::Call(name) => {
                reply.calls.push(Call { name, arguments: String::new(), is_whole: false });
            }
        }
    }
    reply
}

/// Ends a token at every control token, and wherever `is_cut` says.
fn split<'a>(
    mut text: &'a str,
    controls: &[String],
    mut is_cut: impl FnMut() -> bool,
) -> impl Iterator<Item = (&'a str, bool)> {
    std::iter::from_fn(move || {
        let control = |at: usize| controls.iter().find(|it| text[at..].starts_with(*it));
        let mut places = text.char_indices().map(|(at, _)| at);
        let (len, is_control) = match control(places.next()?) {
            Some(marker) => (marker.len(), true),
            None => {
                (places.find(|&at| control(at).is_some() || is_cut()).unwrap_or(text.len()), false)
            }
        };
        let token;
        (token, text) = text.split_at(len);
        Some((token, is_control))
    })
}

fn check_written(index: usize, options: u8, text: &str) -> bool {
    let (syntax, controls) = (&SYNTAXES[index], tokenizer(index).control_markers());
    let start =
        [Start::Turn, Start::Turn, Start::Thinking, Start::Answer][usize::from(options & 3)];
    let parser = Parser::new(syntax, (options & 4 == 0).then(|| TOOLS.clone()), start)
        .keeping_control_tokens(options & 8 == 0)
        .with_answer_grammar(options & 16 != 0);
    let reply = parse(parser.clone(), split(text, controls, || false));
    let mut rng = rng_for(text.as_bytes());
    assert_eq!(parse(parser.clone(), split(text, controls, || true)), reply);
    assert_eq!(parse(parser, split(text, controls, || rng.bool())), reply);

    // No marker or name has these, so each must come out, and only once.
    let foreign =
        |text: &str| text.chars().filter(|&it| !it.is_ascii() || "#~".contains(it)).count();
    let in_calls: usize = reply.calls.iter().map(|call| foreign(&call.arguments)).sum();
    assert_eq!(
        foreign(&reply.reasoning) + foreign(&reply.text) + in_calls,
        foreign(text),
        "{reply:?}"
    );

    for Call { name, arguments, .. } in reply.calls.iter().filter(|call| call.is_whole) {
        // A model's own JSON is passed on as it is, valid or not. What we write must be valid.
        let is_ours = matches!(syntax.format.notation, Notation::Tags { .. }) && name != "nested";
        assert!(!is_ours || serde_json::from_str::<IgnoredAny>(arguments).is_ok(), "{reply:?}");
        assert!(arguments.starts_with('{') && arguments.ends_with(['}', ']']), "{reply:?}");
    }
    reply.calls.iter().any(|call| call.is_whole)
}

fn check_drawn(request: &Value, input: &[u8]) -> Option<()> {
    let index = request["syntax"].as_u64()? as usize % SYNTAXES.len();
    let (syntax, tokenizer) = (&SYNTAXES[index], tokenizer(index));
    let (parameters, strict) = (&request["parameters"], request["strict"] != false);
    let tool = json!({"function": {"name": "f", "parameters": parameters, "strict": strict}});
    let tools = Tool::list(&[tool]).ok()?;
    let demands = Demands {
        syntax,
        start: Start::Turn,
        tools: &tools,
        callable: &[0],
        required: true,
        parallel: request["parallel"] == true,
        answer: None,
        max_thinking_tokens: Some(2),
        stop_sentence: request["sentence"].as_str(),
    };
    let built = constraint::build(&COMPILERS[index % COMPILERS.len()], demands);
    let mut constraint = built.inspect_err(|error| assert_no_panic(&error.to_string())).ok()??;
    let ends = syntax.end_tokens(tokenizer);
    let tokens = match draw(&mut *constraint, tokenizer, &ends, &mut rng_for(input)) {
        Ok(Some(tokens)) => tokens,
        Ok(None) => return Some(()),
        Err(error) => {
            assert!(error.contains("too complex"), "{error}");
            return Some(());
        }
    };
    let runs = tokens.chunk_by(|&a, &b| !tokenizer.is_control(a) && !tokenizer.is_control(b));
    let runs = Vec::from_iter(runs.map(|run| {
        let bytes = Vec::from_iter(run.iter().flat_map(|&it| tokenizer.token_bytes(it)).copied());
        (String::from_utf8_lossy(&bytes).into_owned(), tokenizer.is_control(run[0]))
    }));
    let parser = Parser::new(syntax, Some(tools.into()), Start::Turn);
    let reply = parse(parser, runs.iter().map(|(text, is_control)| (text.as_str(), *is_control)));
    assert!(!reply.calls.is_empty(), "{runs:?} gave {reply:?}");
    for call in &reply.calls {
        assert!(call.is_whole && call.name == "f", "{runs:?} gave {reply:?}");
        assert_matches(&call.arguments, if strict { parameters } else { &Value::Bool(true) });
    }
    Some(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (index, Syntax { format, thinking, .. }) in SYNTAXES.iter().enumerate() {
        let arguments = match format.notation {
            Notation::Json => r#"{"s": "é\"}", "n": [1.5, {}]}"#.into(),
            Notation::Tags { open, after_key, close, end } => {
                let tags = [("s", "é\"#"), ("n", "1.5"), ("e", "None"), ("x", "[1, {\"é\": 2}]")];
                tags.map(|(key, value)| [open, key, after_key, value, close].concat()).concat()
                    + end
            }
            Notation::BareKeys { quote } => format!("{{s:{quote}é\"{quote},n:[1.5,{{é:\"#\"}}]}}"),
        };
        let thinking = thinking.unwrap();
        let thought = [&spell(thinking.open, "", "", ""), "é\n", thinking.close].concat();
        // Slips are listed without their spaces, and one needs a space to end the name.
        let layouts = format.layouts.iter().map(|layout| (layout, ""));
        for (layout, space) in layouts.chain(format.slips.iter().map(|slip| (slip, " "))) {
            let name = [["f", "nested"][seeds.len() % 2], space].concat();
            let parts = [format.opening, layout, format.closing].concat();
            let call = spell(&parts, &name, "a1b2c3d4e", &arguments);
            seeds.push([&[index as u8, 0], thought.as_bytes(), call.as_bytes(), b"#"].concat());
        }
    }
    // These have the three notations.
    for (syntax, value) in [0, 4, 5, 6, 8].into_iter().cycle().zip(super::grammar::schemas()) {
        let parameters = json!({"type": "object", "properties": {"v": value}, "required": ["v"]});
        seeds.push(bytes(json!({"syntax": syntax, "strict": true, "parameters": parameters})));
    }
    seeds
}

pub fn words() -> Vec<String> {
    let mut words = super::words::literals(&["tools/src", "grammar/src/schema"]);
    words.extend(MARKERS.split(' ').chain(["é", "\n</parameter>\n", "1e999"]).map(String::from));
    words
}
