//! The `custom_id`s so far, as a hash table that moves to a temporary file once it outgrows a fixed size.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

const IN_MEMORY_BYTES: usize = 256 << 10;
const DIGEST_BYTES: usize = 16;
/// A digest, then the line that had it. No line is 0, which marks a free slot.
type Slot = [u8; DIGEST_BYTES + 8];
const FREE: Slot = [0; _];
const BUCKET_SLOTS: usize = 64;
type Bucket = [Slot; BUCKET_SLOTS];

pub struct Seen {
    table: SpooledTempFile,
    /// This many of a digest's first bits choose its bucket.
    bits: u32,
    /// Random, so that no input can crowd one bucket.
    key: [u8; 32],
}

impl Seen {
    pub fn new() -> io::Result<Self> {
        let mut table = SpooledTempFile::new(IN_MEMORY_BYTES);
        table.write_all([FREE; BUCKET_SLOTS].as_flattened())?;
        Ok(Self { table, bits: 0, key: std::array::from_fn(|_| fastrand::u8(..)) })
    }

    /// Records that `line` has `id`, or gives the earlier line that has it.
    pub fn insert(&mut self, id: &str, line: u64) -> io::Result<Option<u64>> {
        let mut new = FREE;
        let digest = blake3::keyed_hash(&self.key, id.as_bytes());
        new[..DIGEST_BYTES].copy_from_slice(&digest.as_bytes()[..DIGEST_BYTES]);
        new[DIGEST_BYTES..].copy_from_slice(&line.to_le_bytes());
        loop {
            let start = index(&new, self.bits) * size_of::<Bucket>() as u64;
            self.table.seek(SeekFrom::Start(start))?;
            for (place, slot) in self.read_bucket()?.iter().enumerate() {
                if *slot == FREE {
                    self.table.seek(SeekFrom::Start(start + (place * size_of::<Slot>()) as u64))?;
                    return self.table.write_all(&new).map(|()| None);
                }
                if slot[..DIGEST_BYTES] == new[..DIGEST_BYTES] {
                    return Ok(slot.last_chunk().copied().map(u64::from_le_bytes));
                }
            }
            self.double()?;
        }
    }

    /// One more bit splits each bucket into two neighbours, so this is one pass in order.
    fn double(&mut self) -> io::Result<()> {
        let mut table = SpooledTempFile::new(IN_MEMORY_BYTES);
        self.table.rewind()?;
        for _ in 0..1u64 << self.bits {
            let (mut halves, mut lengths) = ([[FREE; BUCKET_SLOTS]; 2], [0; 2]);
            for slot in self.read_bucket()?.into_iter().filter(|slot| *slot != FREE) {
                let half = (index(&slot, self.bits + 1) & 1) as usize;
                halves[half][lengths[half]] = slot;
                lengths[half] += 1;
            }
            table.write_all(halves.as_flattened().as_flattened())?;
        }
        (self.table, self.bits) = (table, self.bits + 1);
        Ok(())
    }

    fn read_bucket(&mut self) -> io::Result<Bucket> {
        let mut bucket = [FREE; BUCKET_SLOTS];
        self.table.read_exact(bucket.as_flattened_mut()).map(|()| bucket)
    }
}

fn index(slot: &Slot, bits: u32) -> u64 {
    let start = u64::from_be_bytes(*slot.first_chunk().expect("a digest has eight bytes"));
    start.unbounded_shr(u64::BITS - bits)
}

#[cfg(test)]
mod tests {
    use super::Seen;

    #[test]
    fn ids_are_still_known_once_the_table_is_on_disk() {
        let mut seen = Seen::new().unwrap();
        for line in 1..=12_000 {
            assert_eq!(seen.insert(&line.to_string(), line).unwrap(), None);
        }
        assert!(seen.table.is_rolled());
        for line in 1..=12_000 {
            assert_eq!(seen.insert(&line.to_string(), 99_999).unwrap(), Some(line));
        }
    }
}
