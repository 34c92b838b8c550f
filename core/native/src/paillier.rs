//! The hot loops of Paillier's cryptosystem, with g = n + 1. Numbers cross to Python as little-endian bytes.

use std::thread;

use crypto_bigint::modular::{BoxedMontyForm as Residue, BoxedMontyParams as Params};
use crypto_bigint::{BoxedUint, ConcatenatingMul, Limb, Odd, Resize};
use crypto_primes::hazmat::{SetBits, SmallFactorsSieveFactory};
use crypto_primes::{Flavor, is_prime, sieve_and_find};
use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use zeroize::Zeroizing;

use crate::or_error;

/// An exponent is this much longer than its group's order, which makes it uniform to within 2^-128.
const SLACK_BITS: usize = 128;

fn number(bytes: &[u8], precision: u32) -> Option<BoxedUint> {
    BoxedUint::from_le_slice(bytes, precision).ok()
}

fn params(bytes: &[u8]) -> Option<Params> {
    let whole = number(bytes, 8 * u32::try_from(bytes.len()).ok()?)?;
    Some(Params::new(Odd::new(whole).into_option()?))
}

fn reduced(bytes: &[u8], params: &Params) -> Option<BoxedUint> {
    number(bytes, params.bits_precision()).filter(|value| value < params.modulus().as_ref())
}

fn residue(bytes: &[u8], params: &Params) -> Option<Residue> {
    Some(Residue::new(reduced(bytes, params)?, params))
}

/// `width` bits of a number, from bit `first` on. At most 16.
fn digit(bytes: &[u8], first: usize, width: usize) -> usize {
    let near = bytes.iter().skip(first / 8).take(3).rev();
    (near.fold(0, |all, byte| all << 8 | usize::from(*byte)) >> (first % 8)) & ((1 << width) - 1)
}

/// Its two top bits are set, so that a product of two has twice the bits.
#[pyfunction]
pub fn random_prime(py: Python<'_>, bits: u32) -> PyResult<Vec<u8>> {
    let found = py.detach(|| {
        let sieve = SmallFactorsSieveFactory::<BoxedUint>::new(Flavor::Any, bits, SetBits::TwoMsb).ok()?;
        sieve_and_find(&mut UnwrapErr(SysRng), sieve, |_, x| is_prime(Flavor::Any, x)).ok()?
    });
    Ok(or_error(found, "no such prime")?.to_le_bytes().into())
}

/// Pippenger's method. It multiplies as often for a zero digit as for any other.
fn product_of_powers(bases: &[Residue], exponents: &[u8], bits: usize, params: &Params) -> Residue {
    let cost = |width: &usize| bits.div_ceil(*width) * (bases.len() + (2 << width));
    let width = (1..=12).min_by_key(cost).unwrap_or(1);
    let one = Residue::one(params);
    let mut total = one.clone();
    for window in (0..bits.div_ceil(width)).rev() {
        let mut buckets = vec![one.clone(); 1 << width];
        for (base, exponent) in bases.iter().zip(exponents.chunks(16)) {
            buckets[digit(exponent, window * width, width)] *= base;
        }
        total = (0..width).fold(total, |power, _| power.square());
        let mut running = one.clone();
        for bucket in buckets[1..].iter().rev() {
            running *= bucket;
            total *= &running;
        }
    }
    total
}

/// Arithmetic modulo one odd number, which is n^2 for ciphertexts.
#[pyclass(frozen)]
pub struct Modulus {
    params: Params,
    width: usize,
}

#[pymethods]
impl Modulus {
    #[new]
    fn new(modulus: &[u8]) -> PyResult<Self> {
        let params = or_error(params(modulus), "not an odd number")?;
        let width = params.bits_precision() as usize / 8;
        Ok(Self { params, width })
    }

    /// In a time that depends only on the exponent's length.
    fn power(&self, py: Python<'_>, base: &[u8], exponent: &[u8]) -> PyResult<Vec<u8>> {
        let base = or_error(residue(base, &self.params), "not a residue")?;
        let exponent = or_error(number(exponent, 8 * exponent.len() as u32), "not a number")?;
        Ok(py.detach(|| base.pow(&exponent).retrieve().to_le_bytes().into()))
    }

    /// The product of the ciphertexts, and then for each list of 16-byte exponents, that of their powers.
    fn products(&self, py: Python<'_>, packed: &[u8], lists: Vec<(PyBackedBytes, usize)>) -> PyResult<Vec<Vec<u8>>> {
        let count = packed.len() / self.width;
        let fit = |(list, bits): &(PyBackedBytes, usize)| list.len() == 16 * count && *bits <= 128;
        let even = packed.len().is_multiple_of(self.width) && lists.iter().all(fit);
        or_error(even.then_some(()), "uneven lists")?;
        let found = py.detach(|| {
            let each = packed.chunks(self.width).map(|bytes| residue(bytes, &self.params));
            let bases: Vec<Residue> = each.collect::<Option<_>>()?;
            let all = bases.iter().fold(Residue::one(&self.params), |all, base| all * base);
            let powers = (lists.iter()).map(|(list, bits)| product_of_powers(&bases, list, *bits, &self.params));
            let bytes = |product: Residue| product.retrieve().to_le_bytes().into();
            Some(std::iter::once(all).chain(powers).map(bytes).collect())
        });
        or_error(found, "not a residue")
    }

    /// Each (1 + n w) times its noise, for 4-byte values of w + 2^31. `lowest` is 1 + n w for w = -2^31.
    fn encrypt(&self, py: Python<'_>, n: &[u8], lowest: &[u8], noises: &[u8], weights: &[u8]) -> PyResult<Vec<u8>> {
        let even = noises.len() * 4 == weights.len() * self.width;
        or_error(even.then_some(()), "uneven lists")?;
        let sealed = py.detach(|| {
            let (n, lowest) = (reduced(n, &self.params)?, reduced(lowest, &self.params)?);
            let mut out = Vec::with_capacity(noises.len());
            for (noise, weight) in noises.chunks(self.width).zip(weights.chunks(4)) {
                let weight = BoxedUint::from(Limb::from(u32::from_le_bytes(weight.try_into().ok()?)));
                let plain = n.wrapping_mul(&weight).add_mod(&lowest, self.params.modulus().as_nz_ref());
                // Only the noise is in Montgomery's form, so their product comes out of it.
                let mut product = Residue::from_montgomery(reduced(noise, &self.params)?, &self.params);
                product *= &Residue::from_montgomery(plain, &self.params);
                out.extend_from_slice(&product.as_montgomery().to_le_bytes());
            }
            Some(out)
        });
        or_error(sealed, "not a residue")
    }
}

/// Modulo p^2, the n-th powers are a cyclic group of order p - 1. Row i holds base^(d 2^(i width)) for each digit d.
struct Powers {
    params: Params,
    rows: Vec<Vec<Residue>>,
    width: usize,
}

impl Powers {
    fn new(square: &[u8], base: &[u8], width: usize) -> Option<Self> {
        let params = params(square)?;
        let mut base = residue(base, &params)?;
        let mut rows = Vec::new();
        for _ in 0..(4 * square.len() + SLACK_BITS).div_ceil(width) {
            let powers = std::iter::successors(Some(Residue::one(&params)), |power| Some(power * &base));
            let row: Vec<Residue> = powers.take(1 << width).collect();
            base *= row.last()?;
            rows.push(row);
        }
        Some(Self { params, rows, width })
    }

    /// Which entries it reads depends on the exponent, so this is not constant-time.
    fn draw(&self) -> Result<Residue, getrandom::Error> {
        let mut exponent = Zeroizing::new(vec![0; (self.rows.len() * self.width).div_ceil(8)]);
        getrandom::fill(&mut exponent)?;
        let mut product = Residue::one(&self.params);
        for (at, row) in self.rows.iter().enumerate() {
            product *= &row[digit(&exponent, at * self.width, self.width)];
        }
        Ok(product)
    }
}

/// Draws encryptions of zero for whoever knows the primes, by fixed-base tables and the Chinese remainder theorem.
#[pyclass(frozen)]
pub struct NoiseTables {
    p: Powers,
    q: Powers,
    /// Of p^2, modulo q^2.
    inverse: Residue,
    whole: Params,
}

impl NoiseTables {
    fn draw_many(&self, count: usize) -> Result<Vec<u8>, getrandom::Error> {
        let mut out = Vec::new();
        for _ in 0..count {
            let low = self.p.draw()?.retrieve();
            let lift = (self.q.draw()? - Residue::new(low.clone(), &self.q.params)) * &self.inverse;
            let high = lift.retrieve().concatenating_mul(self.p.params.modulus().as_ref());
            let noise = high.wrapping_add(low.resize(self.whole.bits_precision()));
            out.extend_from_slice(&Residue::new(noise, &self.whole).as_montgomery().to_le_bytes());
        }
        Ok(out)
    }
}

#[pymethods]
impl NoiseTables {
    /// Each of `p` and `q` is the prime's square and a base. p is the smaller, and both have one length.
    #[new]
    fn new(py: Python<'_>, p: (Vec<u8>, Vec<u8>), q: (Vec<u8>, Vec<u8>), width: usize) -> PyResult<Self> {
        let fits = (1..=12).contains(&width) && p.0.len() == q.0.len();
        let build = || {
            let (low, high) = thread::scope(|scope| {
                let low = scope.spawn(|| Powers::new(&p.0, &p.1, width));
                let high = Powers::new(&q.0, &q.1, width);
                Some((low.join().ok()??, high?))
            })?;
            let inverse = residue(&p.0, &high.params)?.invert().into_option()?;
            let square = (low.params.modulus().as_ref()).concatenating_mul(high.params.modulus().as_ref());
            let whole = Params::new(Odd::new(square).into_option()?);
            Some(Self { p: low, q: high, inverse, whole })
        };
        or_error(py.detach(|| fits.then(build)?), "not a key")
    }

    /// In Montgomery's form, for `Modulus.encrypt`.
    fn draw(&self, py: Python<'_>, count: usize, threads: usize) -> PyResult<Vec<u8>> {
        let threads = threads.clamp(1, count.max(1));
        let parts: Result<Vec<_>, _> = py.detach(|| {
            thread::scope(|scope| {
                let start = |at| scope.spawn(move || self.draw_many((count + at) / threads));
                let running: Vec<_> = (0..threads).map(start).collect();
                running.into_iter().map(|one| one.join().expect("no panic")).collect()
            })
        });
        Ok(parts.map_err(|error| PyOSError::new_err(error.to_string()))?.concat())
    }
}
