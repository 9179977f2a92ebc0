//! TensorFlow's string hashes of integers in decimal, in uint64 arithmetic, which wraps.
//!
//! No string is made. The text has at most 20 bytes, so it is held in three words.

use tfport_ir::op::StringHash;
use tfport_tensor::DType::{I64, U64};
use tfport_tensor::Tensor;

use super::binary::{shift, xor};
use crate::net::Wire;

/// FarmHash's multipliers.
const FARM: [u64; 3] = [0xc3a5_c85c_97cb_3127, 0xb492_b66f_be98_f273, 0x9ae1_6a3b_2f90_404f];
/// The multiplier of MurmurHash64A, and of `FingerprintCat64`.
const MURMUR: i64 = 0xc6a4_a793_5bd1_e995_u64.cast_signed();
const MURMUR_SEED: i64 = 0xde_cafc_affe;
/// SipHash's state before the key goes in.
const SIP: [u64; 4] = [0x736f_6d65_7073_6575, 0x646f_7261_6e64_6f6d, 0x6c79_6765_6e65_7261, 0x7465_6462_7974_6573];

/// The hash of each integer's text, as uint64.
pub fn of_decimals(integers: Wire<'_>, hash: StringHash) -> Wire<'_> {
    let text = Decimal::of(integers.flatten());
    let hashes = match hash {
        StringHash::Fast => text.farm_hash(),
        StringHash::Strong(key) => text.sip_hash(key),
        StringHash::Legacy => text.murmur_hash(),
    };
    hashes.reshape(integers.shape())
}

/// `FingerprintCat64`.
pub fn chain<'n>(first: Wire<'n>, second: Wire<'n>) -> Wire<'n> {
    mix(mix(xor(xor(first, first.like(MURMUR)), scramble(second)) * MURMUR) * MURMUR)
}

fn left(x: Wire<'_>, bits: i64) -> Wire<'_> {
    shift(x, x.like(bits), "LEFT")
}

fn right(x: Wire<'_>, bits: i64) -> Wire<'_> {
    shift(x, x.like(bits), "RIGHT")
}

/// The halves have no bit in common, so a sum joins them in every opset.
fn rotate_right(x: Wire<'_>, bits: i64) -> Wire<'_> {
    right(x, bits) + left(x, 64 - bits)
}

fn mix(x: Wire<'_>) -> Wire<'_> {
    xor(x, right(x, 47))
}

fn scramble(word: Wire<'_>) -> Wire<'_> {
    mix(word * MURMUR) * MURMUR
}

/// FarmHash's last step, which folds two words into one.
fn fold<'n>(first: Wire<'n>, second: Wire<'n>, factor: Wire<'n>) -> Wire<'n> {
    mix(xor(second, mix(xor(first, second) * factor)) * factor) * factor
}

/// A vector of integers as text.
struct Decimal<'n> {
    /// In bytes, as uint64.
    length: Wire<'n>,
    /// `[n, 24]`: the bytes, and then zeros.
    bytes: Wire<'n>,
}

impl<'n> Decimal<'n> {
    const WIDTH: i64 = 24;

    fn of(integers: Wire<'n>) -> Self {
        let net = integers.net;
        let is_negative = integers.less(0).unsqueeze(1);
        // Negating the lowest int64 wraps, to the bits of its magnitude.
        let column = integers.cast(I64).unsqueeze(1);
        let magnitude = column.unless(is_negative, -column).cast(U64);
        let powers = net.constant(Tensor::vector((0..20).map(|exponent| 10u64.pow(exponent)).collect()));
        let digits = powers.less_equal(magnitude).cast(I64).reduce("ReduceSum", &[1], true).max(1);
        let length = digits + is_negative.cast(I64);

        let places = net.ints(&Vec::from_iter(0..Self::WIDTH));
        let exponents = length - 1 - places;
        let digit = (magnitude / powers.plain_gather(exponents.max(0), 0) % 10).cast(I64);
        let bytes = (digit + i64::from(b'0')).unless(is_negative & places.equals(0), i64::from(b'-'));
        Self { length: length.squeeze(1).cast(U64), bytes: bytes.unless(exponents.less(0), 0) }
    }

    /// The `count` bytes from `start` on, as a little-endian number. A start before the text counts as its beginning.
    fn read(&self, start: Wire<'n>, count: i64) -> Wire<'n> {
        let net = start.net;
        let first = start.cast(I64).max(0).broadcast(self.length.shape()).unsqueeze(1);
        let places = first + net.ints(&Vec::from_iter(0..count));
        let bytes = self.bytes.call("GatherElements").with(places).set("axis", 1).done();
        // The bytes are ASCII, so the sum stays below 2^63. onnxruntime's `ReduceSum` would round it.
        bytes.matmul(net.ints(&Vec::from_iter((0..count).map(|place| 1 << (8 * place))))).cast(U64)
    }

    fn read_from(&self, start: i64, count: i64) -> Wire<'n> {
        self.read(self.length.net.int(start), count)
    }

    /// As [`Decimal::read`], from `distance` bytes before the end.
    fn read_back(&self, distance: i64, count: i64) -> Wire<'n> {
        self.read(self.length.cast(I64) - distance, count)
    }

    /// `Fingerprint64` has one formula for each of four ranges of lengths.
    fn farm_hash(&self) -> Wire<'n> {
        let [k0, k1, k2] = FARM.map(u64::cast_signed);
        let length = self.length;
        let factor = length * 2 + k2;

        let first_and_middle = self.read_from(0, 1) + left(self.read(length / 2, 1), 8);
        let length_and_last = length + left(self.read_back(1, 1), 2);
        let up_to_3 = mix(xor(first_and_middle * k2, length_and_last * k0)) * k2;

        let up_to_7 = fold(length + left(self.read_from(0, 4), 3), self.read_back(4, 4), factor);

        let head = self.read_from(0, 8) + k2;
        let tail = self.read_back(8, 8);
        let up_to_16 = fold(rotate_right(tail, 37) * factor + head, (rotate_right(head, 25) + tail) * factor, factor);

        let head = self.read_from(0, 8) * k1;
        let second = self.read_from(8, 8);
        let tail = tail * factor;
        let one_side = rotate_right(head + second, 43) + rotate_right(tail, 30) + self.read_back(16, 8) * k2;
        let longer = fold(one_side, head + rotate_right(second + k2, 18) + tail, factor);

        longer.unless(length.less(17), up_to_16).unless(length.less(8), up_to_7).unless(length.less(4), up_to_3)
    }

    /// TensorFlow's `Hash64`. Whole words are scrambled, and the bytes after the last of them are not.
    fn murmur_hash(&self) -> Wire<'n> {
        let length = self.length;
        let mut hash = xor(length.like(MURMUR_SEED), length * MURMUR);
        for start in [0, 8, 16] {
            let word = self.read_from(start, 8);
            let word = scramble(word).unless(length.less(start + 8), word);
            hash = (xor(hash, word) * MURMUR).unless(length.less_equal(start), hash);
        }
        mix(mix(hash) * MURMUR)
    }

    /// SipHash-2-4. Its last word has the length for its highest byte.
    fn sip_hash(&self, key: [u64; 2]) -> Wire<'n> {
        let length = self.length;
        let mut state: [Wire<'n>; 4] = std::array::from_fn(|at| length.like((SIP[at] ^ key[at % 2]).cast_signed()));
        for start in [0, 8, 16] {
            let word = self.read_from(start, 8);
            let word = word.unless(length.less(start + 8), word + left(length, 56));
            let [a, b, c, d] = state;
            let [a, b, c, d] = sip_round(sip_round([a, b, c, xor(d, word)]));
            let next = [xor(a, word), b, c, d];
            state = std::array::from_fn(|at| next[at].unless(length.less(start), state[at]));
        }
        state[2] = xor(state[2], length.like(0xff));
        let [a, b, c, d] = (0..4).fold(state, |state, _| sip_round(state));
        xor(xor(a, b), xor(c, d))
    }
}

fn sip_round<'n>([a, b, c, d]: [Wire<'n>; 4]) -> [Wire<'n>; 4] {
    // Gives the sum of two words, and the second one turned and joined with that sum.
    let step = |first: Wire<'n>, second: Wire<'n>, bits: i64| {
        let sum = first + second;
        (sum, xor(rotate_right(second, 64 - bits), sum))
    };
    let (a, b) = step(a, b, 13);
    let (c, d) = step(c, d, 16);
    let (a, d) = step(rotate_right(a, 32), d, 21);
    let (c, b) = step(c, b, 17);
    [a, b, rotate_right(c, 32), d]
}
