//! The stored form of one page, as `docs/caching.md` specifies it.

use std::io::{self, Write};

use crate::prefix::{Digest, Key, MAX_KEY_LEN, Symbol};

/// Stands for all that a page's bits depend on, other than its prompt.
pub type Fingerprint = [u8; 32];

const VERSION_AND_MAGIC: &[u8; 8] = b"\x03tm-page";
pub(super) const HEADER_BYTES: usize = 8 + 32 + 32 + 4 + size_of::<Symbol>() * MAX_KEY_LEN;
pub(crate) const OVERHEAD: usize = HEADER_BYTES + blake3::OUT_LEN;

pub(crate) fn write(
    out: &mut impl Write,
    fingerprint: &Fingerprint,
    key: &Key,
    page: &[u8],
) -> io::Result<()> {
    let count = (key.tokens.len() as u32).to_le_bytes();
    let mut header = [&VERSION_AND_MAGIC[..], fingerprint, &key.parent.0, &count].concat();
    header.extend(key.tokens.iter().flat_map(|token| token.to_le_bytes()));
    header.resize(HEADER_BYTES, 0);
    let checksum = blake3::Hasher::new().update(&header).update(page).finalize();
    [&header, page, checksum.as_bytes()].into_iter().try_for_each(|part| out.write_all(part))
}

/// What an entry says that it holds, if it is of this version and fingerprint.
pub(crate) fn read_key(bytes: &[u8], fingerprint: &Fingerprint) -> Option<Key> {
    let rest = bytes.get(..HEADER_BYTES)?.strip_prefix(VERSION_AND_MAGIC)?;
    let (parent, rest) = rest.strip_prefix(fingerprint)?.split_first_chunk()?;
    let (count, ids) = rest.split_first_chunk()?;
    let ids = ids
        .as_chunks()
        .0
        .get(..u32::from_le_bytes(*count) as usize)
        .filter(|ids| !ids.is_empty())?;
    Some(Key {
        parent: Digest(*parent),
        tokens: ids.iter().map(|id| Symbol::from_le_bytes(*id)).collect(),
    })
}

/// The page, if the entry is whole and is the one with this digest.
pub(crate) fn read_page<'a>(
    bytes: &'a [u8],
    fingerprint: &Fingerprint,
    digest: Digest,
) -> Option<&'a [u8]> {
    let (covered, checksum) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
    let is_sound =
        read_key(covered, fingerprint)?.digest() == digest && blake3::hash(covered) == *checksum;
    is_sound.then(|| page(bytes))
}

/// The page of an entry that [`read_page`] has accepted.
pub(crate) fn page(bytes: &[u8]) -> &[u8] {
    &bytes[HEADER_BYTES..bytes.len() - blake3::OUT_LEN]
}
