//! A grammar, through to compiling it and drawing a reply from it.
//!
//! An input is GBNF or Lark. Or it is JSON, with one of the fields that [`seeds`] shows.

use serde_json::{Value, json};
use tokenmill_grammar::{Grammar, Structure};
use tokenmill_sampling::Constraint;

use super::replies::{COMPILERS, assert_matches, assert_no_panic, draw};
use super::support::{bytes, rng_for};

pub fn check(input: &[u8]) -> bool {
    let (Some(grammar), compiler) = (read(input), &COMPILERS[0]) else { return false };
    let tokenizer = compiler.tokenizer();
    let start = match compiler.prepare(&grammar) {
        Ok(start) => start,
        Err(error) => {
            assert_no_panic(&error.to_string());
            return false;
        }
    };
    let tokens =
        match draw(&mut *start.fork(), tokenizer, tokenizer.end_tokens(), &mut rng_for(input)) {
            Ok(Some(tokens)) => tokens,
            Ok(None) => return true,
            Err(error) => {
                assert_no_panic(&error);
                // Lark's greedy terminals let its author write a dead end. Our translations may not.
                let is_lark = matches!(&grammar, Grammar::Source(it) if !it.contains("::="));
                assert!(is_lark || error.contains("too complex"), "{error}");
                return true;
            }
        };
    // Only these can name a token, and then its bytes are not the same thing.
    if matches!(&grammar, Grammar::Source(it) if it.contains('<'))
        || tokens.iter().any(|&token| tokenizer.is_control(token))
    {
        return true;
    }
    let text = Vec::from_iter(tokens.iter().flat_map(|&it| tokenizer.token_bytes(it)).copied());
    let mut again = start.fork();
    for token in text.iter().map(|&byte| byte.into()).chain(tokenizer.eos()) {
        if let Err(error) = again.accept(token) {
            assert!(error.contains("too complex"), "{tokens:?} is refused as bytes: {error}");
        }
    }
    match &grammar {
        Grammar::JsonSchema(schema) => assert_matches(str::from_utf8(&text).unwrap(), schema),
        Grammar::Choice(choices) => assert!(choices.iter().any(|it| it.as_bytes() == text)),
        _ => {}
    }
    true
}

fn read(input: &[u8]) -> Option<Grammar> {
    let Ok(Value::Object(fields)) = serde_json::from_slice(input) else {
        return Some(Grammar::Source(str::from_utf8(input).ok()?.into()));
    };
    let text = |value: &Value| value.as_str().map(String::from);
    let texts = |value: &Value| value.as_array()?.iter().map(text).collect::<Option<_>>();
    let structure = |it: &Value| {
        let schema = it.get("schema").cloned();
        Some(Structure { begin: text(&it["begin"])?, schema, end: text(&it["end"])? })
    };
    let (kind, value) = fields.iter().next()?;
    Some(match kind.as_str() {
        "schema" => Grammar::JsonSchema(value.clone()),
        "regex" => Grammar::Regex(text(value)?),
        "choice" => Grammar::Choice(texts(value)?),
        _ => Grammar::StructuralTag {
            structures: value.as_array()?.iter().map(structure).collect::<Option<_>>()?,
            triggers: texts(fields.get("triggers")?)?,
        },
    })
}

const SOURCES: [&str; 12] = [
    r#"root ::= "yes" | "no" | [a-c]+ "!"?"#,
    r#"root ::= "(" root ")" root | """#,
    r#"root ::= a{2,3} b{1,} .{0} [^\n"]{2}
a ::= "\x41" | "\u00e9" | "\U0001F600" # A comment
b ::= ( [\t-\r] | "ab" )* "b""#,
    r#"root ::= term ([-+] term)*
term ::= [0-9]+ | [a-z] [a-z0-9_]* | "(" ws root ws ")"
ws ::= | " " | "\n" [ \t]{0,4}"#,
    r#"root ::= "[" (value ("," value)*)? "]"
value ::= root | "\"" ([^"\\] | "\\" ["\\n])* "\"" | "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)?"#,
    r#"root ::= <think> (!</think>)* </think> <[97-99,256]> !<[^97]>"#,
    r#"root ::= x y x
x ::= "a"* | x "ab"
y ::= "aa"? y? "b" | [é-ü]"#,
    r#"root ::= ("a" | "ab" | "abc" | root "c")+ ("b"? "c"?){3}"#,
    r#"start: WORD ("," WORD)~1..3 tail?
WORD: /[a-c]+/i | "x".."z"
tail: "(" start ")"
%ignore " ""#,
    r#"start: text <think> %json {"type": "integer"} // A comment
text[lazy]: /.*b/"#,
    r#"%import common.INT
start: [A] INT{1,2} | B
A: /[a-z]+/ & ~/ab/
B: (A "-")+"#,
    r#"start: item::0x0
item::_: "" %if is_ones([0:2]) | "a" item::set_bit(0) %if bit_clear(0) | "b" item::set_bit(1) %if bit_clear(1)"#,
];

/// Between them they use every keyword that is enforced.
pub fn schemas() -> Vec<Value> {
    vec![
        json!({"type": "string", "minLength": 1, "maxLength": 4}),
        json!({"type": "string", "pattern": "^[a-c/]+\\d$"}),
        json!({"type": "string", "format": "date"}),
        json!({"type": "integer", "minimum": -3, "exclusiveMaximum": 120, "multipleOf": 3}),
        json!({"type": ["number", "null"], "exclusiveMinimum": 0.5, "maximum": 2.25}),
        json!({"enum": [1, 2.5, true, null, "a", "12", "x\ny", [1, "b"], {"k": {"j": []}}]}),
        json!({"anyOf": [{"type": "string", "maxLength": 2}, {"const": 7}]}),
        json!({"oneOf": [{"type": "boolean"}, {"type": "array", "items": {"type": "null"}}]}),
        json!({"type": "array", "prefixItems": [{"type": "null"}, {"const": 3}], "items": false}),
        json!({"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3}),
        json!({"type": "object", "additionalProperties": {"type": "null"}, "maxProperties": 2}),
        json!({"type": "object", "patternProperties": {"^a$": {"const": 1}},
            "additionalProperties": false, "minProperties": 1}),
        json!({"type": "object", "properties": {"a": {"type": "boolean"}, "b": false},
            "required": ["a"], "additionalProperties": false}),
        json!({"allOf": [{"type": "integer", "minimum": 1}, {"maximum": 3}]}),
    ]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let tree = json!({"$ref": "#/$defs/tree", "$defs": {"tree":
        {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}}});
    let structure = |begin| json!({"begin": begin, "schema": {"type": "null"}, "end": "</think>"});
    let others = [
        json!({"regex": r"(?i)\d{1,3}(\.[a-f\w]+|\p{Greek}?)*"}),
        json!({"choice": ["a", "ab", "", "é\n"]}),
        json!({"structures": [structure("a=f>"), structure("<think>g")], "triggers": ["a", "<think>"]}),
    ];
    let schemas = schemas().into_iter().chain([tree]).map(|schema| json!({"schema": schema}));
    SOURCES.map(Vec::from).into_iter().chain(schemas.chain(others).map(bytes)).collect()
}

pub fn words() -> Vec<String> {
    let signs =
        ["\nx ::= ", " root ", " x ", " | ", "\"\"", "\"a\"", "[^a]", "{0}", "{2,}", "{0,99999}"];
    let mut words = super::words::literals(&["grammar/src"]);
    words.extend(signs.map(String::from));
    words
}
