//! Proof that a call, and each frame of its answer, comes from a holder of the shared key.
//!
//! The key itself never travels, so a listed address that has changed hands learns nothing of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use blake3::{Hash, Hasher, OUT_LEN};
use tokenmill_chat::reply::transfer::Fingerprint;

pub const HEADER: &str = "tokenmill-transfer";
const MIN_KEY_BYTES: usize = 16;

#[derive(Clone)]
pub struct SharedKey([u8; OUT_LEN]);

impl SharedKey {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() < MIN_KEY_BYTES {
            return Err(format!(
                "--transfer-key must have at least {MIN_KEY_BYTES} bytes. `openssl rand -hex 32` \
                 makes one"
            ));
        }
        Ok(Self(blake3::derive_key("tokenmill transfer v1", text.as_bytes())))
    }
}

pub fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes).ok()?;
    Some(bytes)
}

pub struct Call {
    /// Of the caller's model.
    pub fingerprint: Fingerprint,
    nonce: [u8; OUT_LEN],
    body: [u8; OUT_LEN],
}

impl Call {
    pub fn new(fingerprint: Fingerprint, body: &[u8]) -> Option<Self> {
        Some(Self { fingerprint, nonce: random()?, body: blake3::hash(body).into() })
    }

    /// The value of [`HEADER`].
    pub fn sign(&self, key: &SharedKey, path: &str) -> String {
        let parts = [self.fingerprint, self.nonce, self.body, self.tag(key, path).into()];
        STANDARD.encode(parts.as_flattened())
    }

    pub fn verify(key: &SharedKey, path: &str, header: &[u8]) -> Option<Self> {
        let bytes = STANDARD.decode(header).ok()?;
        let (&[fingerprint, nonce, body, tag], []) = bytes.as_chunks() else { return None };
        // Comparing with a `Hash` takes constant time.
        Some(Self { fingerprint, nonce, body }).filter(|call| call.tag(key, path) == tag)
    }

    pub fn has_body(&self, body: &[u8]) -> bool {
        blake3::hash(body) == self.body
    }

    /// Frames of one call's answer are worthless in any other.
    pub fn frames(&self, key: &SharedKey) -> Frames {
        let key = Hasher::new_keyed(&key.0).update(b"answer").update(&self.nonce).finalize().into();
        Frames { key, index: 0 }
    }

    fn tag(&self, key: &SharedKey, path: &str) -> Hash {
        let parts = [self.fingerprint, self.nonce, self.body];
        let mut hasher = Hasher::new_keyed(&key.0);
        hasher.update(b"call").update(parts.as_flattened()).update(path.as_bytes()).finalize()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The prompt is still being computed.
    Wait,
    Entry,
    End,
}

/// A frame's kind, the length of its payload, and its tag.
pub type Head = [u8; 1 + 4 + OUT_LEN];

/// Signs or checks one frame of an answer.
#[derive(Clone, Copy)]
pub struct Frames {
    key: [u8; OUT_LEN],
    index: u64,
}

impl Frames {
    /// Gives the one for the current frame, and moves on.
    pub fn advance(&mut self) -> Self {
        std::mem::replace(self, Self { index: self.index + 1, ..*self })
    }

    pub fn sign(self, kind: Kind, payload: &[u8]) -> Vec<u8> {
        let len = (payload.len() as u32).to_le_bytes();
        [&[kind as u8][..], &len, self.tag(kind, payload).as_bytes()].concat()
    }

    pub fn payload_len(&[_, a, b, c, d, ..]: &Head) -> usize {
        u32::from_le_bytes([a, b, c, d]) as usize
    }

    pub fn verify(self, head: &Head, payload: &[u8]) -> Option<Kind> {
        let kind = *[Kind::Wait, Kind::Entry, Kind::End].get(usize::from(head[0]))?;
        (self.tag(kind, payload) == *head.last_chunk::<OUT_LEN>()?).then_some(kind)
    }

    fn tag(self, kind: Kind, payload: &[u8]) -> Hash {
        let mut hasher = Hasher::new_keyed(&self.key);
        hasher.update(payload).update(&[kind as u8]).update(&self.index.to_le_bytes()).finalize()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(letter: &str) -> SharedKey {
        SharedKey::new(&letter.repeat(MIN_KEY_BYTES)).unwrap()
    }

    #[test]
    fn a_signature_holds_for_one_key_path_and_body() {
        let header = Call::new([1; 32], b"body").unwrap().sign(&key("a"), "/one");
        let call = Call::verify(&key("a"), "/one", header.as_bytes()).unwrap();
        assert!(call.has_body(b"body") && !call.has_body(b"other"));
        assert!(Call::verify(&key("b"), "/one", header.as_bytes()).is_none());
        assert!(Call::verify(&key("a"), "/two", header.as_bytes()).is_none());
        assert!(Call::verify(&key("a"), "/one", &header.as_bytes()[4..]).is_none());
    }

    #[test]
    fn a_frame_holds_for_one_place_in_one_answer() {
        let answer = || Call::new([1; 32], b"").unwrap().frames(&key("a"));
        let mut frames = answer();
        let first = frames.advance();
        let head: Head = first.sign(Kind::Entry, b"page").try_into().unwrap();
        assert!(
            Frames::payload_len(&head) == 4 && first.verify(&head, b"page") == Some(Kind::Entry)
        );
        assert!(first.verify(&head, b"pagE").is_none());
        assert!(
            frames.verify(&head, b"page").is_none() && answer().verify(&head, b"page").is_none()
        );
    }
}
