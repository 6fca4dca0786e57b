//! Values that carry no type.

use serde_json::{Value, json};

use crate::model::{Markers, Model};

fn convert(schema: &Value, written: &str) -> String {
    let mut model = Model::new("qwen-xml", Markers::Added);
    let definitions = json!({"Count": {"type": "integer"}, "Loop": {"$ref": "#/$defs/Loop"}});
    model.offer(json!({"properties": {"x": schema}, "$defs": definitions}));
    let output =
        format!("<tool_call><function=f><parameter=x>\n{written}\n</parameter></function>");
    let arguments = &model.parse(&output).calls[0].arguments;
    arguments[r#"{"x":"#.len()..arguments.len() - 1].into()
}

#[test]
fn the_schema_decides() {
    let optional = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
    for (schema, written, expected) in [
        (json!({"type": "string"}), "12", r#""12""#),
        (json!({"type": "string"}), "", r#""""#),
        (json!({"type": "string"}), "\n \"a\"\\\u{1}\n", r#""\n \"a\"\\\u0001\n""#),
        (json!({"type": "string"}), "a</parameter></tool_call>", r#""a</parameter></tool_call>""#),
        (json!({"type": "integer"}), " 123456789012345678901234 ", "123456789012345678901234"),
        (json!({"type": "integer"}), "twelve", r#""twelve""#),
        (json!({"type": "integer"}), "[1] or 2", r#""[1] or 2""#),
        (json!({"type": "number"}), "-1.50e3", "-1.50e3"),
        (json!({"type": "boolean"}), "True", "true"),
        (json!({"type": "array"}), r#"[1, "]"]"#, r#"[1, "]"]"#),
        (json!({"type": ["string", "integer"]}), "1.5", r#""1.5""#),
        (json!({"type": ["string", "integer"]}), "15", "15"),
        (optional.clone(), "None", "null"),
        (optional.clone(), "None left", r#""None left""#),
        (optional, "12", r#""12""#),
        (json!({"enum": ["1", "true"]}), "true", r#""true""#),
        (json!({"const": 1}), "1", "1"),
        (json!({"allOf": [{"$ref": "#/$defs/Count"}]}), "1", "1"),
        (json!({"$ref": "#/$defs/Loop"}), "1", "1"),
        (json!({}), r#"{"a": 1}"#, r#"{"a": 1}"#),
        (json!({}), "{a}", r#""{a}""#),
        (json!({}), "007", r#""007""#),
        (json!({}), r#""a""#, r#""\"a\"""#),
    ] {
        assert_eq!(convert(&schema, written), expected, "{written:?} as {schema}");
    }
}
