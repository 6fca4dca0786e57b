//! Measures a value with every repeat counted, giving up as soon as it is too large.

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};
use tokenmill_tokenizer::MAX_TEXT_BYTES;

use super::{budget, refusal};

/// What a value counts for, besides its text and its items.
pub const ITEM_BYTES: usize = 32;

const MAX_ITEMS: usize = 1 << 20;

/// Room for the largest conversation.
const MAX_BYTES: usize = 4 * MAX_TEXT_BYTES;

/// Above the nesting that a conversation may have.
const MAX_DEPTH: usize = 160;

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub bytes: usize,
    /// The bytes of its largest item.
    pub largest_item: usize,
}

/// Pays for the visit, though not for reading any text.
pub fn measure(state: &mut State, value: &Value) -> Result<Size, Error> {
    let mut walk = Walk::default();
    let largest_item = walk.visit(value, 0)?;
    budget::spend_time(state, walk.values * ITEM_BYTES)?;
    Ok(Size { bytes: walk.bytes, largest_item })
}

pub fn check_count(items: usize) -> Result<usize, Error> {
    if items > MAX_ITEMS {
        return Err(refusal(format!("it builds a list of more than {MAX_ITEMS} items")));
    }
    Ok(items)
}

/// Namespaces and loops can change, so one that is stored could come to hold itself. Keyword
/// arguments may hold those.
pub fn check_storable(value: &Value) -> Result<(), Error> {
    // minijinja keeps both types private.
    let name = value.as_object().map_or("", |object| object.type_name());
    if name.ends_with("::Namespace") || name.ends_with("::Loop") || value.is_kwargs() {
        return Err(refusal("a namespace or `loop` cannot be stored in another value"));
    }
    Ok(())
}

#[derive(Default)]
struct Walk {
    values: usize,
    bytes: usize,
}

impl Walk {
    /// Returns the size of the largest item.
    fn visit(&mut self, value: &Value, depth: usize) -> Result<usize, Error> {
        self.values += 1;
        self.bytes += ITEM_BYTES + value.as_str().map_or(0, str::len);
        if self.bytes > MAX_BYTES {
            return Err(refusal(format!("it builds a value of more than {MAX_BYTES} bytes")));
        }
        let Some(object) = value.as_object() else {
            return Ok(0);
        };
        if depth > MAX_DEPTH {
            return Err(refusal(format!("it builds a value more than {MAX_DEPTH} levels deep")));
        }
        let mut largest = 0;
        let mut visit_item = |parts: &[Value]| {
            let before = self.bytes;
            for part in parts {
                check_storable(part)?;
                self.visit(part, depth + 1)?;
            }
            largest = largest.max(self.bytes - before);
            Ok::<_, Error>(())
        };
        if value.kind() == ValueKind::Map {
            let mut pairs = object.try_iter_pairs().into_iter().flatten();
            pairs.try_for_each(|(key, item)| visit_item(&[key, item]))?;
        } else {
            object.try_iter().into_iter().flatten().try_for_each(|item| visit_item(&[item]))?;
        }
        Ok(largest)
    }
}
