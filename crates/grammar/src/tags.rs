//! Structural tags, as Lark.

use serde_json::Value;

use crate::error::{GrammarError, Result, at_most};
use crate::grammar::Structure;
use crate::lark::quote;
use crate::limits::MAX_SCHEMAS;
use crate::schema::Schemas;
use crate::vocabulary::Vocabulary;

const MAX_TAG_BYTES: usize = 1024;
const MAX_TRIGGERS: usize = 32;

pub fn to_lark(
    structures: &[Structure],
    triggers: &[String],
    vocabulary: &Vocabulary,
) -> Result<String> {
    check(structures, triggers)?;
    let mut lark = String::from("start: tag* TEXT\nTEXT: /(?s:.*)/\n");
    for (index, trigger) in triggers.iter().enumerate() {
        // A lazy terminal ends at its first match, and that ends `TEXT` too.
        lark += &format!("trigger{index}[lazy]: TEXT {}\n", quote(trigger));
    }
    let mut schemas = Schemas::default();
    let mut tags = Vec::new();
    for (index, Structure { begin, schema, end }) in structures.iter().enumerate() {
        let schema = schemas.rewrite(schema.as_ref().unwrap_or(&Value::Bool(true)))?;
        lark += &format!("body{index}: %json {schema} {}\n", spell(end, vocabulary));
        let marker = vocabulary.split_at_marker(begin);
        for (number, trigger) in triggers.iter().enumerate() {
            // Even a control token's text sets a trigger off, since a client could not tell them apart.
            let Some(rest) = begin.strip_prefix(trigger) else { continue };
            tags.push(format!("trigger{number} {} body{index}", spell(rest, vocabulary)));
        }
        if let Some((before, id, after)) = marker
            && triggers
                .iter()
                .any(|trigger| begin.starts_with(trigger) && trigger.len() > before.len())
        {
            lark += &format!("LEAD{index}: TEXT {}\n", quote(before));
            tags.push(format!("LEAD{index} <[{id}]> {} body{index}", spell(after, vocabulary)));
        }
    }
    Ok(lark + "tag: " + &tags.join(" | "))
}

fn check(structures: &[Structure], triggers: &[String]) -> Result<()> {
    at_most(structures.len(), MAX_SCHEMAS, "structures")?;
    at_most(triggers.len(), MAX_TRIGGERS, "triggers")?;
    let refuse = |problem: String| Err(GrammarError::invalid(problem));
    if structures.is_empty() {
        return refuse("a structural tag needs at least one structure".into());
    }
    for Structure { begin, end, .. } in structures {
        at_most(begin.len().max(end.len()), MAX_TAG_BYTES, "bytes in a tag")?;
        if !triggers.iter().any(|trigger| begin.starts_with(trigger)) {
            return refuse(format!("no trigger starts the tag {begin:?}"));
        }
    }
    for trigger in triggers {
        if trigger.is_empty() {
            return refuse("a trigger is empty".into());
        }
        if !structures.iter().any(|structure| structure.begin.starts_with(trigger)) {
            return refuse(format!("no tag starts with the trigger {trigger:?}"));
        }
    }
    Ok(())
}

/// `text` as Lark, with the model's control tokens by id.
fn spell(mut text: &str, vocabulary: &Vocabulary) -> String {
    let mut lark = String::new();
    while let Some((before, id, after)) = vocabulary.split_at_marker(text) {
        lark += &format!("{} <[{id}]> ", quote(before));
        text = after;
    }
    lark + &quote(text)
}
