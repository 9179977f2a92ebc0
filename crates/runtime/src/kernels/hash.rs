//! TensorFlow's string hashes.

use std::hash::Hasher;

use tfport_ir::op::StringHash;

const MURMUR: u64 = 0xc6a4_a793_5bd1_e995;

fn shift_mix(value: u64) -> u64 {
    value ^ (value >> 47)
}

fn scramble(word: u64) -> u64 {
    shift_mix(word.wrapping_mul(MURMUR)).wrapping_mul(MURMUR)
}

/// TensorFlow's `Hash64`, which is MurmurHash64A with a fixed seed.
pub(crate) fn hash64(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let start = 0xde_cafc_affe ^ (bytes.len() as u64).wrapping_mul(MURMUR);
    let mut hash =
        words.iter().fold(start, |hash, word| (hash ^ scramble(u64::from_le_bytes(*word))).wrapping_mul(MURMUR));
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))).wrapping_mul(MURMUR);
    }
    shift_mix(shift_mix(hash).wrapping_mul(MURMUR))
}

/// `FingerprintCat64`.
pub(super) fn chain(first: u64, second: u64) -> u64 {
    shift_mix(shift_mix((first ^ MURMUR ^ scramble(second)).wrapping_mul(MURMUR)).wrapping_mul(MURMUR))
}

pub(super) fn hash(kind: StringHash, bytes: &[u8]) -> u64 {
    match kind {
        StringHash::Fast => farmhash2::fingerprint64(bytes),
        StringHash::Legacy => hash64(bytes),
        StringHash::Strong([first, second]) => {
            let mut hasher = siphasher::sip::SipHasher24::new_with_keys(first, second);
            hasher.write(bytes);
            hasher.finish()
        }
    }
}
