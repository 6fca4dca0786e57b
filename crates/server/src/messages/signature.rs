//! The signature of a thinking block.
//!
//! Clients drop a block that has none. Ours proves nothing: it only carries the thinking that a
//! block omits, so that the next turn's prompt has it and extends the cached one.

const VERSION: &str = "tokenmill.1:";

pub fn write(omitted: &str) -> String {
    format!("{VERSION}{omitted}")
}

/// The omitted thinking. Another server's signature has none.
pub fn read(signature: &str) -> &str {
    signature.strip_prefix(VERSION).unwrap_or_default()
}
