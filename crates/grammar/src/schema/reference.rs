use serde_json::Value;

use super::size::Size;
use super::{Place, Walk};
use crate::error::Result;

impl Walk<'_> {
    /// Rewrites the target of a `$ref` once, and returns the reference to that copy.
    pub(super) fn reference(&mut self, reference: &Value, place: Place) -> Result<(Value, Size)> {
        let (pointer, target) =
            resolve(self.root, reference).map_err(|problem| place.error(problem))?;
        let number = match self.numbers.get(&pointer) {
            Some(&number) => number,
            None => {
                let number = self.definitions.len();
                self.numbers.insert(pointer.clone(), number);
                self.definitions.push((Value::Null, Size::LEAF));
                self.definitions[number] = self.schema(target, &format!("#{pointer}"))?;
                number
            }
        };
        Ok((format!("#/$defs/{number}").into(), self.definitions[number].1))
    }
}

/// The JSON pointer in `reference`, and what it points to.
pub fn resolve<'a>(
    root: &'a Value,
    reference: &Value,
) -> Result<(String, &'a Value), &'static str> {
    let fragment = reference.as_str().and_then(|reference| reference.strip_prefix('#'));
    let fragment = fragment.filter(|fragment| fragment.is_empty() || fragment.starts_with('/'));
    let fragment = fragment.ok_or("must be a pointer into this schema, such as #/$defs/name")?;
    let pointer = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
    let target = root.pointer(&pointer).ok_or("points to nothing")?;
    Ok((pointer.into_owned(), target))
}
