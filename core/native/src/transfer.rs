//! Correlated oblivious transfer. The sender gets a random label for each of the chooser's bits. The chooser gets the
//! same label where its bit is 0, and that label XOR the sender's secret offset where it is 1.
//!
//! The 128 base transfers are those of Bellare and Micali on ristretto255. They are extended as by Ishai, Kilian,
//! Nissim and Petrank, with the check on each column of Roy, "SoftSpokenOT", section 4
//! (<https://eprint.iacr.org/2022/192>), so that a chooser that cheats cannot learn the offset.

use curve25519_dalek::ristretto::{CompressedRistretto, RistrettoPoint};
use curve25519_dalek::scalar::Scalar;
use polyval::Polyval;
use polyval::universal_hash::UniversalHash;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use subtle::{Choice, ConditionallySelectable, ConstantTimeEq};
use zeroize::Zeroizing;

use crate::or_error;

const COLUMNS: usize = 128;
/// A column's check is two hashes of 16 bytes. As many random choices at the column's end hide the others from it.
const CHECK: usize = 32;

fn stream(label: &str, fields: &[&[u8]], length: usize) -> Vec<u8> {
    let mut state = blake3::Hasher::new_derive_key(label);
    for field in fields {
        state.update(&(field.len() as u64).to_le_bytes()).update(field);
    }
    let mut bytes = vec![0; length];
    state.finalize_xof().fill(&mut bytes);
    bytes
}

fn array<const N: usize>(label: &str, fields: &[&[u8]]) -> [u8; N] {
    stream(label, fields, N).try_into().expect("the stream has N bytes")
}

fn point(bytes: &[u8]) -> Option<RistrettoPoint> {
    CompressedRistretto::from_slice(bytes).ok()?.decompress()
}

fn xor_into(target: &mut [u8], source: &[u8], mask: u8) {
    target.iter_mut().zip(source).for_each(|(x, y)| *x ^= y & mask);
}

/// The bytes of a column for this many choices, before its random end.
fn column_bytes(count: usize) -> usize {
    count.div_ceil(COLUMNS) * 16
}

fn check(keys: &[u8; CHECK], column: &[u8]) -> Vec<u8> {
    let hash = |key: &[u8; 16]| {
        let mut state = Polyval::new(key.into());
        state.update_padded(column);
        state.finalize()
    };
    keys.as_chunks().0.iter().flat_map(hash).collect()
}

/// Reads the first `count` rows of the columns as labels, by transposing squares of 128 by 128 bits.
fn rows<'py>(py: Python<'py>, columns: &[Vec<u8>], count: usize) -> PyResult<Bound<'py, PyByteArray>> {
    PyByteArray::new_with(py, 16 * count, |labels| {
        for (block, labels) in labels.as_chunks_mut().0.chunks_mut(COLUMNS).enumerate() {
            let mut square: [_; COLUMNS] =
                std::array::from_fn(|at| u128::from_le_bytes(columns[at].as_chunks().0[block]));
            let (mut step, mut mask) = (64, u128::from(u64::MAX));
            while step > 0 {
                for at in (0..COLUMNS).filter(|at| at & step == 0) {
                    let moved = ((square[at] >> step) ^ square[at + step]) & mask;
                    square[at] ^= moved << step;
                    square[at + step] ^= moved;
                }
                step /= 2;
                mask ^= mask << step;
            }
            labels.iter_mut().zip(square).for_each(|(x, y)| *x = y.to_le_bytes());
        }
        Ok(())
    })
}

/// One side of one batch of transfers. All its randomness follows from `secret`, which must serve no other batch.
#[pyclass(frozen)]
pub struct Transfer {
    secret: Zeroizing<[u8; 32]>,
    context: Vec<u8>,
}

impl Transfer {
    fn scalar(&self, number: usize) -> Scalar {
        let fields = [&self.secret[..], &number.to_le_bytes()[..2]];
        Scalar::from_bytes_mod_order_wide(&array("cipherpool 1 transfer scalar", &fields))
    }

    /// The sum of the two public keys of each base transfer. Nobody knows its logarithm, so nobody has both secrets.
    fn anchor(&self) -> RistrettoPoint {
        RistrettoPoint::from_uniform_bytes(&array("cipherpool 1 transfer anchor", &[&self.context]))
    }

    fn column(&self, at: usize, side: u8, shared: RistrettoPoint, count: usize) -> Vec<u8> {
        let fields = [&self.context[..], &[at as u8, side], &shared.compress().0];
        stream("cipherpool 1 transfer column", &fields, column_bytes(count) + CHECK)
    }

    fn bit(&self, at: usize) -> u8 {
        (self.offset()[at / 8] >> (at % 8)) & 1
    }

    fn check_keys(&self, committed: &[u8]) -> [u8; CHECK] {
        array("cipherpool 1 transfer check", &[&self.context, committed])
    }

    /// The chooser's secret times the first public key of each base transfer.
    fn shared(&self, offer: &[u8]) -> PyResult<Vec<RistrettoPoint>> {
        let (secret, whole) = (self.scalar(COLUMNS), offer.len() == 32 * COLUMNS);
        let points = whole.then(|| offer.chunks(32).map(|x| Some(point(x)? * secret)).collect());
        or_error(points.flatten(), "the offer is malformed")
    }
}

#[pymethods]
impl Transfer {
    #[new]
    fn new(secret: [u8; 32], context: Vec<u8>) -> Self {
        let secret = Zeroizing::new(secret);
        Self { secret, context }
    }

    /// The sender's offset. Its lowest bit is set, as garbling needs.
    fn offset(&self) -> [u8; 16] {
        let mut offset: [u8; 16] = array("cipherpool 1 transfer offset", &[&self.secret[..]]);
        offset[0] |= 1;
        offset
    }

    /// The sender's first message, which does not depend on the number of transfers.
    fn offer(&self) -> Vec<u8> {
        let anchor = self.anchor();
        let first_key = |at| {
            let own = RistrettoPoint::mul_base(&self.scalar(at));
            RistrettoPoint::conditional_select(&own, &(anchor - own), Choice::from(self.bit(at)))
        };
        (0..COLUMNS).flat_map(|at| first_key(at).compress().0).collect()
    }

    /// The chooser's message, for `count` choices that are packed with the lowest bit first.
    fn choose<'py>(
        &self,
        py: Python<'py>,
        offer: &[u8],
        choices: &[u8],
        count: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let (secret, mut choices) = (self.scalar(COLUMNS), choices.to_vec());
        choices.resize(column_bytes(count), 0);
        choices.extend(stream("cipherpool 1 transfer padding", &[&self.secret[..]], CHECK));
        let (both, mut kept) = (self.anchor() * secret, Vec::new());
        let mut message = RistrettoPoint::mul_base(&secret).compress().0.to_vec();
        for (at, shared) in self.shared(offer)?.into_iter().enumerate() {
            let mut sent = self.column(at, 1, both - shared, count);
            kept.push(self.column(at, 0, shared, count));
            xor_into(&mut sent, &kept[at], 0xff);
            xor_into(&mut sent, &choices, 0xff);
            message.extend(sent);
        }
        let keys = self.check_keys(&message);
        message.extend([&choices].into_iter().chain(&kept).flat_map(|x| check(&keys, x)));
        Ok(PyBytes::new(py, &message))
    }

    /// The chooser's labels.
    fn chosen<'py>(&self, py: Python<'py>, offer: &[u8], count: usize) -> PyResult<Bound<'py, PyByteArray>> {
        let shared = self.shared(offer)?.into_iter().enumerate();
        let columns: Vec<_> = shared.map(|(at, x)| self.column(at, 0, x, count)).collect();
        rows(py, &columns, count)
    }

    /// The sender's labels. It fails unless the chooser made the same choices in every column.
    fn labels<'py>(&self, py: Python<'py>, message: &[u8], count: usize) -> PyResult<Bound<'py, PyByteArray>> {
        let length = column_bytes(count) + CHECK;
        let whole = message.len() == 32 + COLUMNS * length + (1 + COLUMNS) * CHECK;
        let public = or_error(whole.then(|| point(&message[..32])).flatten(), "the choices are malformed")?;
        let (committed, checks) = message.split_at(32 + COLUMNS * length);
        let (keys, (of_choices, checks)) = (self.check_keys(committed), checks.split_at(CHECK));
        let (mut columns, mut consistent) = (Vec::new(), Choice::from(1));
        for (at, (sent, claimed)) in committed[32..].chunks(length).zip(checks.chunks(CHECK)).enumerate() {
            let bit = self.bit(at);
            let mut column = self.column(at, bit, public * self.scalar(at), count);
            xor_into(&mut column, sent, bit.wrapping_neg());
            let mut found = check(&keys, &column);
            xor_into(&mut found, of_choices, bit.wrapping_neg());
            consistent &= found.ct_eq(claimed);
            columns.push(column);
        }
        or_error(bool::from(consistent).then_some(()), "the choices are not consistent")?;
        rows(py, &columns, count)
    }
}
