//! What ElGamal needs of a group, for ristretto255 and for G1 of BLS12-381, and how their elements are written.

use blstrs::G1Projective;
use curve25519_dalek::ristretto::{RistrettoBasepointTable, RistrettoPoint};
use curve25519_dalek::traits::{MultiscalarMul, VartimeMultiscalarMul};
use ff::{Field, PrimeField};
use group::{Group, GroupEncoding};
use sha2::{Digest, Sha512};
use zeroize::Zeroizing;

pub const SCALAR: usize = 32;

pub trait Curve: Group + GroupEncoding {
    const BYTES: usize;
    /// Speeds up many multiplications of one point.
    type Table;

    fn table(&self) -> Self::Table;
    fn times(table: &Self::Table, scalar: &Self::Scalar) -> Self;
    /// In variable time, so for public scalars only.
    fn public_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self;
    fn secret_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self;
    /// A point whose logarithm nobody knows.
    fn independent(number: usize) -> Self;
    /// 64 bits that are the same for equal points.
    fn prints(points: &[Self]) -> Vec<u64>;
}

fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes[..8].try_into().expect("eight bytes"))
}

impl Curve for RistrettoPoint {
    const BYTES: usize = 32;
    type Table = Box<RistrettoBasepointTable>;

    fn table(&self) -> Self::Table {
        Box::new(RistrettoBasepointTable::create(self))
    }

    fn times(table: &Self::Table, scalar: &Self::Scalar) -> Self {
        &**table * scalar
    }

    fn public_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self {
        let chunks = scalars.chunks(1 << 15).zip(points.chunks(1 << 15));
        chunks.map(|(scalars, points)| Self::vartime_multiscalar_mul(scalars, points)).sum()
    }

    fn secret_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self {
        scalars
            .chunks(128)
            .zip(points.chunks(128))
            .map(|(scalars, points)| Self::multiscalar_mul(scalars, points))
            .sum()
    }

    fn independent(number: usize) -> Self {
        Self::from_hash(Sha512::new_with_prefix(b"cipherpool/1/generator").chain_update((number as u64).to_be_bytes()))
    }

    fn prints(points: &[Self]) -> Vec<u64> {
        Self::double_and_compress_batch(points).iter().map(|point| word(&point.as_bytes()[8..])).collect()
    }
}

impl Curve for G1Projective {
    const BYTES: usize = 48;
    type Table = Self;

    fn table(&self) -> Self {
        *self
    }

    fn times(table: &Self, scalar: &Self::Scalar) -> Self {
        table * scalar
    }

    fn public_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self {
        // The crate panics at an empty list, and inverts the points' coordinates together, which a zero could spoil.
        let finite = scalars.iter().zip(points).filter(|(_, point)| !bool::from(point.is_identity()));
        let (scalars, points): (Vec<Self::Scalar>, Vec<Self>) = finite.unzip();
        if points.is_empty() { Self::identity() } else { Self::multi_exp(&points, &scalars) }
    }

    fn secret_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self {
        scalars.iter().zip(points).map(|(scalar, point)| point * scalar).sum()
    }

    fn independent(number: usize) -> Self {
        Self::hash_to_curve(&(number as u64).to_be_bytes(), b"cipherpool/1/generator", b"")
    }

    fn prints(points: &[Self]) -> Vec<u64> {
        // The first bytes hold the sign, which tells a point from its negative.
        points.iter().map(|point| word(&point.to_compressed())).collect()
    }
}

/// The bytes as a big-endian number, reduced. Their count is a multiple of eight.
pub fn reduced<F: PrimeField>(bytes: &[u8]) -> F {
    let radix = F::from(u64::MAX) + F::ONE;
    bytes.as_chunks().0.iter().fold(F::ZERO, |high, word| high * radix + F::from(u64::from_be_bytes(*word)))
}

pub fn signed<F: PrimeField>(value: i128) -> F {
    reduced::<F>(&(value as u128 ^ 1 << 127).to_be_bytes()) - reduced::<F>(&(1u128 << 127).to_be_bytes())
}

pub fn entropy(bytes: usize) -> Zeroizing<Vec<u8>> {
    let mut drawn = Zeroizing::new(vec![0; bytes]);
    getrandom::fill(&mut drawn).expect("the operating system gives randomness");
    drawn
}

pub fn randoms<F: PrimeField>(count: usize) -> Vec<F> {
    entropy(48 * count).chunks(48).map(reduced).collect()
}

pub fn random<F: PrimeField>() -> F {
    randoms(1)[0]
}

pub fn dot<F: Field>(left: &[F], right: &[F]) -> F {
    left.iter().zip(right).map(|(a, b)| *a * b).sum()
}

pub fn write_points<G: GroupEncoding + Copy>(points: &[G]) -> Vec<u8> {
    points.iter().fold(Vec::new(), |mut bytes, point| {
        bytes.extend(point.to_bytes().as_ref());
        bytes
    })
}

pub fn write_scalars<F: PrimeField>(scalars: &[F]) -> Vec<u8> {
    scalars.iter().fold(Vec::new(), |mut bytes, scalar| {
        bytes.extend(scalar.to_repr().as_ref());
        bytes
    })
}

/// Takes only canonical encodings, of points in the prime-order group.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn points<G: GroupEncoding>(&mut self, count: usize) -> Option<Vec<G>> {
        let mut repr = G::Repr::default();
        let size = repr.as_ref().len();
        let point = |bytes| {
            repr.as_mut().copy_from_slice(bytes);
            G::from_bytes(&repr).into_option()
        };
        self.bytes(count.checked_mul(size)?)?.chunks(size).map(point).collect()
    }

    pub fn scalars<F: PrimeField>(&mut self, count: usize) -> Option<Vec<F>> {
        let mut repr = F::Repr::default();
        let scalar = |bytes| {
            repr.as_mut().copy_from_slice(bytes);
            F::from_repr(repr).into_option()
        };
        self.bytes(count.checked_mul(SCALAR)?)?.chunks(SCALAR).map(scalar).collect()
    }

    pub fn end(self) -> Option<()> {
        self.0.is_empty().then_some(())
    }
}

/// Exactly this many.
pub fn points<G: GroupEncoding>(bytes: &[u8], count: usize) -> Option<Vec<G>> {
    let mut reader = Reader(bytes);
    reader.points(count).filter(|_| reader.end().is_some())
}

pub fn point<G: GroupEncoding>(bytes: &[u8]) -> Option<G> {
    points(bytes, 1)?.pop()
}

pub fn scalar<F: PrimeField>(bytes: &[u8]) -> Option<F> {
    Reader(bytes).scalars(1).filter(|_| bytes.len() == SCALAR)?.pop()
}

/// A list of ciphertexts is a list of points: rG and M + rK for each.
pub fn ciphertexts<G: Curve>(bytes: &[u8]) -> Option<Vec<G>> {
    points(bytes, bytes.len() / (2 * G::BYTES) * 2)
}

/// Every `step`th, from `first` on.
pub fn every<T: Copy>(items: &[T], first: usize, step: usize) -> Vec<T> {
    items.iter().skip(first).step_by(step).copied().collect()
}
