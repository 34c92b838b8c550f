//! What a range proof claims, whichever system proves it.

use ff::PrimeField;

use super::curve::{Curve, signed};

pub type Range = (i128, i128);

/// The claim that `sign` times (a ciphertext's value less `origin`) is a number of some digits.
#[derive(Clone, Copy)]
pub struct Side {
    pub entry: usize,
    pub sign: i128,
    pub origin: i128,
}

impl Side {
    /// σ − a and b − σ are proven apart. Where the digits reach exactly b − a, the first is enough.
    pub fn of(entry: usize, (low, high): Range, bits: u32) -> impl Iterator<Item = Self> {
        let sides = [Self { entry, sign: 1, origin: low }, Self { entry, sign: -1, origin: high }];
        sides.into_iter().take(if high - low == (1 << bits) - 1 { 1 } else { 2 })
    }

    pub fn value(&self, values: &[i128]) -> i128 {
        self.sign * (values[self.entry] - self.origin)
    }

    pub fn coin<F: PrimeField>(&self, coins: &[F]) -> F {
        signed::<F>(self.sign) * coins[self.entry]
    }

    /// The second half of a ciphertext of `value`, given `origin` times G.
    pub fn commitment<G: Curve>(&self, ciphertexts: &[G], origin: G) -> G {
        let difference = ciphertexts[2 * self.entry + 1] - origin;
        if self.sign > 0 { difference } else { -difference }
    }
}

/// How many bits b − a takes: at least one, and at most 64.
pub fn bits((low, high): Range) -> Option<u32> {
    u64::try_from(high.checked_sub(low)?).ok().map(|span| span.max(1).ilog2() + 1)
}

pub fn write(ranges: &[Range]) -> Vec<u8> {
    ranges.iter().flat_map(|(low, high)| [low.to_be_bytes(), high.to_be_bytes()]).flatten().collect()
}
