//! Shares of the product of one server's vector and another's, modulo a prime, by BFV from the `fhe` crate.
//!
//! One server encrypts its vector under a key of its own. The other multiplies that by its own vector, adds a uniform
//! mask, re-randomises the result, floods its noise and returns it. The first decrypts its share, and the second has
//! the mask. Vectors cross to Python as little-endian 64-bit residues.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fhe::bfv::{BfvParameters, BfvParametersBuilder, Ciphertext, Encoding, Plaintext, PublicKey, SecretKey};
use fhe_math::rq::traits::TryConvertFrom;
use fhe_math::rq::{Poly, Representation};
use fhe_math::zq::Modulus;
use fhe_traits::{
    DeserializeParametrized, DeserializeWithContext, FheDecoder, FheDecrypter, FheEncoder, FheEncrypter, Serialize,
};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use rand_for_fhe::{Rng, rng};
use rayon::prelude::*;

const DEGREE: usize = 8192;
/// The widest modulus that gives 128-bit security at this degree, by the Homomorphic Encryption Standard.
const MOST_BITS: usize = 218;

type Blobs = Vec<Vec<u8>>;
/// The second half of a ciphertext, and those coefficients of its first half that are inner products.
type Trimmed = (Vec<u8>, Vec<u64>);

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Where the inner products lie in the product of one block with `count` reversed blocks, which lie end to end.
fn targets(block: usize, count: usize) -> impl Iterator<Item = usize> {
    (1..=count).map(move |number| number * block - 1)
}

/// Runs on every core, without the interpreter's lock. The crate asserts where another server's bytes do not fit.
fn guarded<T: Send>(py: Python<'_>, work: impl FnOnce() -> Option<T> + Send) -> PyResult<T> {
    let found = py.detach(|| catch_unwind(AssertUnwindSafe(work)).ok().flatten());
    crate::or_error(found, "a key or a ciphertext is malformed")
}

#[pyclass(frozen)]
pub struct Products {
    parameters: Arc<BfvParameters>,
    prime: Modulus,
    flood_bits: u32,
}

impl Products {
    fn encoded(&self, values: &[u64], encoding: Encoding) -> Option<Plaintext> {
        Plaintext::try_encode(values, encoding, &self.parameters).ok()
    }

    fn fresh(&self, blob: &[u8]) -> Option<Ciphertext> {
        let mut ciphertext = Ciphertext::from_bytes(blob, &self.parameters).ok()?;
        ciphertext.iter_mut().for_each(Poly::disallow_variable_time_computations);
        (ciphertext.len() == 2 && ciphertext[0].ctx().moduli() == self.parameters.moduli()).then_some(ciphertext)
    }

    /// One block of each of these vectors, reversed and laid end to end.
    fn sheet(&self, vectors: &[&[u64]], start: usize, block: usize) -> Option<Plaintext> {
        let mut coefficients = vec![0; DEGREE];
        for (vector, room) in vectors.iter().zip(coefficients.chunks_exact_mut(block)) {
            room.iter_mut().rev().zip(&vector[start..]).for_each(|(place, value)| *place = *value);
        }
        self.encoded(&coefficients, Encoding::poly())
    }

    /// Adds a fresh encryption of a uniform mask, and noise that drowns the product's own. Returns the mask too.
    fn hidden(&self, product: &Ciphertext, key: &PublicKey, encoding: Encoding) -> Option<(Ciphertext, Vec<u64>)> {
        let mask = self.prime.random_vec(DEGREE, &mut rng());
        let mut sum = product + &key.try_encrypt(&self.encoded(&mask, encoding)?, &mut rng()).ok()?;
        let residues = self.flood(sum[0].ctx().moduli_operators());
        let mut flood = Poly::try_convert_from(residues, sum[0].ctx(), false, Representation::PowerBasis).ok()?;
        flood.change_representation(Representation::Ntt);
        sum[0] += &flood;
        Some((sum, mask))
    }

    /// Noise that is uniform from -2^flood_bits up to 2^flood_bits, as its residues modulo one prime after another.
    fn flood(&self, moduli: &[Modulus]) -> Vec<u64> {
        let (mut source, spare) = (rng(), 128 + 64 - (self.flood_bits + 1));
        let draws: Vec<(u128, u64)> =
            (0..DEGREE).map(|_| (source.random::<u128>() >> spare, source.random())).collect();
        let residues = |q: &Modulus| {
            let middle = q.pow(2, self.flood_bits.into());
            let whole = |(high, low): &(u128, u64)| u128::from(q.reduce_u128(*high)) << 64 | u128::from(*low);
            draws.iter().map(|draw| q.sub(q.reduce_u128(whole(draw)), middle)).collect::<Vec<u64>>()
        };
        moduli.iter().flat_map(residues).collect()
    }

    fn shrunk(&self, mut ciphertext: Ciphertext) -> Option<Ciphertext> {
        ciphertext.switch_to_level(self.parameters.max_level()).ok()?;
        Some(ciphertext)
    }

    fn decrypted(&self, key: &SecretKey, ciphertext: &Ciphertext, slots: bool) -> Option<Vec<u64>> {
        let level = self.parameters.max_level();
        let encoding = if slots { Encoding::simd_at_level(level) } else { Encoding::poly_at_level(level) };
        Vec::<u64>::try_decode(&key.try_decrypt(ciphertext).ok()?, encoding).ok()
    }
}

#[pymethods]
impl Products {
    #[classattr]
    const DEGREE: usize = DEGREE;

    /// `sizes` are those of the ciphertext moduli, in bits. A returned ciphertext has only the first.
    #[new]
    fn new(prime: u64, sizes: Vec<usize>, flood_bits: u32) -> PyResult<Self> {
        let build = || {
            let mut builder = BfvParametersBuilder::new();
            builder.set_degree(DEGREE).set_plaintext_modulus(prime).set_moduli_sizes(&sizes);
            let fits = sizes.iter().sum::<usize>() <= MOST_BITS && (64..192).contains(&flood_bits);
            fits.then_some(Self { parameters: builder.build_arc().ok()?, prime: Modulus::new(prime).ok()?, flood_bits })
        };
        crate::or_error(build(), "the parameters are not secure, or do not exist")
    }

    /// A secret key and its public key.
    fn key_pair(&self) -> (Vec<u8>, Vec<u8>) {
        let secret = SecretKey::random(&self.parameters, &mut rng());
        (secret.to_bytes(), PublicKey::new(&secret, &mut rng()).to_bytes())
    }

    /// A ciphertext for each block of the vector: in slots for `multiply`, or else as coefficients.
    fn encrypt(&self, py: Python<'_>, secret: &[u8], vector: &[u8], slots: bool) -> PyResult<Blobs> {
        guarded(py, || {
            let key = SecretKey::from_bytes(secret, &self.parameters).ok()?;
            let encrypt = |block| {
                let plaintext = self.encoded(block, if slots { Encoding::simd() } else { Encoding::poly() })?;
                key.try_encrypt(&plaintext, &mut rng()).ok().map(|ciphertext: Ciphertext| ciphertext.to_bytes())
            };
            words(vector).par_chunks(DEGREE).map(encrypt).collect()
        })
    }

    /// Multiplies slot by slot. Returns the hidden products, and their masks.
    fn multiply(
        &self,
        py: Python<'_>,
        public: &[u8],
        blobs: Vec<PyBackedBytes>,
        by: &[u8],
    ) -> PyResult<(Blobs, Vec<u8>)> {
        guarded(py, || {
            let key = PublicKey::from_bytes(public, &self.parameters).ok()?;
            let multiply = |(blob, block): (&PyBackedBytes, &[u64])| {
                let product = &self.fresh(blob)? * &self.encoded(block, Encoding::simd())?;
                let (hidden, mask) = self.hidden(&product, &key, Encoding::simd())?;
                Some((self.shrunk(hidden)?.to_bytes(), bytes(&mask[..block.len()])))
            };
            let by = words(by);
            let found: Option<Vec<_>> = blobs.par_iter().zip_eq(by.par_chunks(DEGREE)).map(multiply).collect();
            let (products, masks): (Blobs, Blobs) = found?.into_iter().unzip();
            Some((products, masks.concat()))
        })
    }

    fn decrypt(&self, py: Python<'_>, secret: &[u8], blobs: Vec<PyBackedBytes>) -> PyResult<Vec<u8>> {
        guarded(py, || {
            let key = SecretKey::from_bytes(secret, &self.parameters).ok()?;
            let decrypt = |blob: &PyBackedBytes| {
                Some(bytes(&self.decrypted(&key, &Ciphertext::from_bytes(blob, &self.parameters).ok()?, true)?))
            };
            Some(blobs.par_iter().map(decrypt).collect::<Option<Blobs>>()?.concat())
        })
    }

    /// Takes inner products of vectors of one length. A sheet names some `plain` vectors that fit one plaintext
    /// together, and a pair names an encrypted vector and a sheet. Returns a result for each pair, and all the masks.
    ///
    /// The other coefficients are inner products too, with the entries shifted, so they are masked and dropped.
    fn inner_products(
        &self,
        py: Python<'_>,
        public: &[u8],
        encrypted: Vec<Vec<PyBackedBytes>>,
        plain: Vec<PyBackedBytes>,
        sheets: Vec<Vec<usize>>,
        pairs: Vec<(usize, usize)>,
    ) -> PyResult<(Vec<Trimmed>, Vec<u64>)> {
        guarded(py, || {
            let key = PublicKey::from_bytes(public, &self.parameters).ok()?;
            let plain: Vec<Vec<u64>> = plain.iter().map(|vector| words(vector)).collect();
            let (length, block) = (plain[0].len(), plain[0].len().min(DEGREE));
            let load = |blobs: &Vec<PyBackedBytes>| blobs.par_iter().map(|blob| self.fresh(blob)).collect();
            let encrypted: Vec<Vec<Ciphertext>> = encrypted.par_iter().map(load).collect::<Option<_>>()?;
            let encode = |sheet: &Vec<usize>| {
                let vectors: Vec<&[u64]> = sheet.iter().map(|at| &plain[*at][..]).collect();
                (0..length).into_par_iter().step_by(block).map(|start| self.sheet(&vectors, start, block)).collect()
            };
            let encoded: Vec<Vec<Plaintext>> = sheets.par_iter().map(encode).collect::<Option<_>>()?;
            let multiply = |&(left, sheet): &(usize, usize)| {
                let product = fhe::bfv::dot_product_scalar(encrypted[left].iter(), encoded[sheet].iter()).ok()?;
                let (hidden, mask) = self.hidden(&product, &key, Encoding::poly())?;
                let mut hidden = self.shrunk(hidden)?;
                hidden[0].change_representation(Representation::PowerBasis);
                let first = Vec::<u64>::from(&hidden[0]);
                let (kept, masks): (_, Vec<_>) =
                    targets(block, sheets[sheet].len()).map(|at| (first[at], mask[at])).unzip();
                (encrypted[left].len() == encoded[sheet].len()).then(|| ((hidden[1].to_bytes(), kept), masks))
            };
            let found: Vec<_> = pairs.par_iter().map(multiply).collect::<Option<_>>()?;
            let (results, masks): (_, Vec<_>) = found.into_iter().unzip();
            Some((results, masks.concat()))
        })
    }

    /// The masked inner products of vectors of this length, in their order.
    fn decrypt_inner(&self, py: Python<'_>, secret: &[u8], results: Vec<Trimmed>, length: usize) -> PyResult<Vec<u64>> {
        guarded(py, || {
            let key = SecretKey::from_bytes(secret, &self.parameters).ok()?;
            let context = self.parameters.context_at_level(self.parameters.max_level()).ok()?;
            let decrypt = |(second, kept): &Trimmed| {
                let (places, mut first) = (|| targets(length.min(DEGREE), kept.len()), vec![0; DEGREE]);
                places().zip(kept).for_each(|(at, value)| first[at] = value % context.moduli()[0]);
                let mut first = Poly::try_convert_from(first, context, false, Representation::PowerBasis).ok()?;
                first.change_representation(Representation::Ntt);
                let halves = vec![first, Poly::from_bytes(second, context).ok()?];
                let values = self.decrypted(&key, &Ciphertext::new(halves, &self.parameters).ok()?, false)?;
                Some(places().map(|at| values[at]).collect())
            };
            Some(results.par_iter().map(decrypt).collect::<Option<Vec<Vec<u64>>>>()?.concat())
        })
    }

    /// Measures the bits of noise in an inner product of these vectors, before and after it is hidden.
    fn noise_bits(&self, py: Python<'_>, left: &[u8], right: &[u8]) -> PyResult<(usize, usize)> {
        let ((secret, public), right) = (self.key_pair(), words(right));
        let blobs = self.encrypt(py, &secret, left, false)?;
        guarded(py, || {
            let encrypted: Vec<_> = blobs.iter().map(|blob| self.fresh(blob)).collect::<Option<_>>()?;
            let sheets = (0..right.len()).step_by(DEGREE).map(|start| self.sheet(&[&right], start, DEGREE));
            let encoded: Vec<_> = sheets.collect::<Option<_>>()?;
            let product = fhe::bfv::dot_product_scalar(encrypted.iter(), encoded.iter()).ok()?;
            let public = PublicKey::from_bytes(&public, &self.parameters).ok()?;
            let (hidden, _) = self.hidden(&product, &public, Encoding::poly())?;
            let secret = SecretKey::from_bytes(&secret, &self.parameters).ok()?;
            // The crate marks this unsafe only because its time depends on the noise.
            unsafe { Some((secret.measure_noise(&product).ok()?, secret.measure_noise(&hidden).ok()?)) }
        })
    }
}

/// Multiplies two plain vectors of one length, entry by entry.
#[pyfunction]
pub fn times(prime: u64, left: &[u8], right: &[u8]) -> PyResult<Vec<u8>> {
    let (prime, mut product) = (modulus(prime, left, right)?, words(left));
    prime.mul_vec(&mut product, &words(right));
    Ok(bytes(&product))
}

/// The inner product of two plain vectors, of fewer than 2^32 entries below 2^48.
#[pyfunction]
pub fn dot(prime: u64, left: &[u8], right: &[u8]) -> PyResult<u64> {
    let wide = |word: &[u8; 8]| u64::from_le_bytes(*word) as u128;
    let pairs = left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0);
    Ok(modulus(prime, left, right)?.reduce_u128(pairs.map(|(a, b)| wide(a) * wide(b)).sum()))
}

fn modulus(prime: u64, left: &[u8], right: &[u8]) -> PyResult<Modulus> {
    crate::or_error(Modulus::new(prime).ok().filter(|_| left.len() == right.len()), "the vectors differ in length")
}
