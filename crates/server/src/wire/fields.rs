//! The fields of a request: those at the top of its body, and those in bags of further parameters.

use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;

use super::{GenerationFields, Protocol};
use crate::error::ApiError;
use crate::json::AsJson;
use crate::parameters::{self, IgnoredNames, Parameters};
use crate::unsupported;

/// A bag cannot set these: they decide who answers, and what kind of answer the client must read.
const TOP_LEVEL_ONLY: [&str; 3] = ["model", "stream", "stream_options"];
const SYNONYMS: [[&str; 2]; 3] = [
    ["max_tokens", "max_completion_tokens"],
    ["repetition_penalty", "repeat_penalty"],
    ["guided_grammar", "grammar"],
];

pub struct Fields<P> {
    pub own: P,
    pub shared: GenerationFields,
}

impl<P: Protocol> Fields<P> {
    pub fn read(body: &[u8], ignored: &IgnoredNames) -> Result<Self, ApiError> {
        let mut given = parameters::parse(body)?;
        let declared = [parameters::declared::<P>(), parameters::declared::<GenerationFields>()];
        let served = |name: &str| declared.iter().any(|names| names.contains(&name));
        if let Some(Value::Object(bag)) = given.get_mut("suffix") {
            let bag = std::mem::take(bag);
            given.shift_remove("suffix");
            unpack(bag, &mut given);
        }
        if served("metadata")
            && let Some(Value::Object(metadata)) = given.get_mut("metadata")
        {
            let mut bag = std::mem::take(metadata);
            unsupported::check_metadata(&bag, served)?;
            // Everything else is one of the client's own labels.
            bag.retain(|name, value| {
                served(name) && takes::<P>(name, value) && takes::<GenerationFields>(name, value)
            });
            unpack(bag, &mut given);
        }
        given
            .retain(|name, value| name != "add_special_tokens" || *value != P::ADDS_SPECIAL_TOKENS);
        let fields = Self { own: parameters::read(&given)?, shared: parameters::read(&given)? };
        unsupported::check(&given, served)?.into_iter().for_each(|name| ignored.log(name));
        Ok(fields)
    }
}

/// Adds the parameters that `given` does not have under any name.
fn unpack(mut bag: Parameters, given: &mut Parameters) {
    bag.retain(|name, value| {
        let name = name.as_str();
        let mut synonyms = SYNONYMS.iter().filter(|names| names.contains(&name)).flatten();
        let is_given = given.contains_key(name) || synonyms.any(|&it| given.contains_key(it));
        !(value.is_null() || is_given || TOP_LEVEL_ONLY.contains(&name))
    });
    given.extend(bag);
}

/// Whether `T`, whose fields are all optional, can be read with this one set.
fn takes<T: DeserializeOwned>(name: &str, value: &Value) -> bool {
    T::deserialize(MapDeserializer::new([(name, value.as_json())].into_iter())).is_ok()
}
