//! Garbled gates with free XOR: the half gates of Zahur, Rosulek and Evans, "Two Halves Make a Whole", figure 2
//! (<https://eprint.iacr.org/2014/756>).
//!
//! A wire has two labels of 16 bytes, which differ by the garbler's secret offset. The garbler computes with the label
//! for 0, and the evaluator with the one label that it holds. XOR needs no help from here.

use aes::Aes128;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyBytes};

use crate::or_error;

/// The most gates under one AES key. Under a single key, security would fall with the logarithm of the circuit's size.
const BATCH: usize = 128;
const UNEVEN: &str = "the labels do not pair up";

/// The labels of a gate's two inputs, or their hashes.
type Pair = [u128; 2];

fn labels(bytes: &[u8]) -> &[[u8; 16]] {
    bytes.as_chunks().0
}

/// `label` if the lowest bit of `by` is set, and otherwise zero.
fn times(by: u128, label: u128) -> u128 {
    (by & 1).wrapping_neg() & label
}

enum Side {
    Garbler { offset: u128, tables: Vec<u8> },
    Evaluator { tables: PyBackedBytes, used: usize },
}

#[pyclass]
pub struct Gates {
    side: Side,
    keys: Aes128,
    batches: u128,
    blocks: [Vec<aes::Block>; 2],
}

impl Gates {
    /// Hashes each label to π(π(x) ⊕ i) ⊕ π(x), where `run` labels in a row share the tweak i. This is the hash of Guo,
    /// Katz, Wang and Yu, section 7.4 (<https://eprint.iacr.org/2019/074>).
    fn hash(&mut self, given: &mut [u128], run: usize) {
        let mut key = Array(self.batches.to_le_bytes());
        self.batches += 1;
        self.keys.encrypt_block(&mut key);
        let (cipher, [once, twice]) = (Aes128::new(&key), &mut self.blocks);
        once.clear();
        once.extend(given.iter().map(|label| Array(label.to_le_bytes())));
        cipher.encrypt_blocks(once);
        let tweaked = |(at, block): (usize, &aes::Block)| u128::from_le_bytes(block.0) ^ (at >> run.ilog2()) as u128;
        twice.clear();
        twice.extend(once.iter().enumerate().map(|x| Array(tweaked(x).to_le_bytes())));
        cipher.encrypt_blocks(twice);
        for ((label, first), second) in given.iter_mut().zip(once).zip(twice) {
            *label = u128::from_le_bytes(first.0) ^ u128::from_le_bytes(second.0);
        }
    }

    /// Returns the AND of each pair of wires in one batch, or None if the evaluator has run out of tables.
    fn and(&mut self, pairs: &[[u128; 2]]) -> Option<Vec<u128>> {
        let mut hashes = pairs.as_flattened().to_vec();
        if let Side::Garbler { offset, .. } = self.side {
            hashes = hashes.iter().flat_map(|&label| [label, label ^ offset]).collect();
        }
        let run = hashes.len() / (2 * pairs.len());
        self.hash(&mut hashes, run);
        match &mut self.side {
            Side::Garbler { offset, tables } => {
                let gate = |(&[a, b], &[a0, a1, b0, b1]): (&[u128; 2], &[u128; 4])| {
                    let (own, other) = (a0 ^ a1 ^ times(b, *offset), b0 ^ b1 ^ a);
                    tables.extend_from_slice(&own.to_le_bytes());
                    tables.extend_from_slice(&other.to_le_bytes());
                    a0 ^ times(a, own) ^ b0 ^ times(b, other ^ a)
                };
                Some(pairs.iter().zip(hashes.as_chunks().0).map(gate).collect())
            }
            Side::Evaluator { tables, used } => {
                let rows = labels(tables.get(*used..*used + 32 * pairs.len())?).as_chunks().0;
                *used += 32 * pairs.len();
                let gate = |((&[a, b], &[of_a, of_b]), row): ((&Pair, &Pair), &[[u8; 16]; 2])| {
                    let [own, other] = row.map(u128::from_le_bytes);
                    of_a ^ times(a, own) ^ of_b ^ times(b, other ^ a)
                };
                Some(pairs.iter().zip(hashes.as_chunks().0).zip(rows).map(gate).collect())
            }
        }
    }

    fn with(side: Side, salt: [u8; 16]) -> Self {
        Self { side, keys: Aes128::new(&Array(salt)), batches: 0, blocks: Default::default() }
    }
}

#[pymethods]
impl Gates {
    /// The lowest bit of `offset` must be set. Both sides use one `salt`, which serves no other circuit.
    #[staticmethod]
    fn garbler(salt: [u8; 16], offset: [u8; 16]) -> Self {
        let (offset, tables) = (u128::from_le_bytes(offset), Vec::new());
        Self::with(Side::Garbler { offset, tables }, salt)
    }

    #[staticmethod]
    fn evaluator(salt: [u8; 16], tables: PyBackedBytes) -> Self {
        Self::with(Side::Evaluator { tables, used: 0 }, salt)
    }

    /// Returns the AND of each wire of `left` with the same wire of `right`.
    fn both<'py>(&mut self, py: Python<'py>, left: &[u8], right: &[u8]) -> PyResult<Bound<'py, PyByteArray>> {
        or_error((left.len() == right.len()).then_some(()), UNEVEN)?;
        PyByteArray::new_with(py, left.len(), |results| {
            let batches = labels(left).chunks(BATCH).zip(labels(right).chunks(BATCH));
            for ((left, right), results) in batches.zip(results.as_chunks_mut().0.chunks_mut(BATCH)) {
                let pair = |(a, b): (&[u8; 16], &[u8; 16])| [*a, *b].map(u128::from_le_bytes);
                let pairs: Vec<_> = left.iter().zip(right).map(pair).collect();
                for (result, label) in results.iter_mut().zip(or_error(self.and(&pairs), "too few tables")?) {
                    *result = label.to_le_bytes();
                }
            }
            Ok(())
        })
    }

    /// Adds numbers of one width, lowest bit first, each with a carry into its lowest bit. The last carry is dropped.
    fn add<'py>(
        &mut self,
        py: Python<'py>,
        left: &[u8],
        right: &[u8],
        carries: &[u8],
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let width = left.len().checked_div(carries.len());
        let even = |width: &usize| left.len() == right.len() && left.len() == width * carries.len();
        let width = or_error(width.filter(even), UNEVEN)?;
        PyByteArray::new_with(py, left.len(), |sums| {
            let (left, right, sums) = (labels(left), labels(right), sums.as_chunks_mut().0);
            for (batch, carries) in labels(carries).chunks(BATCH).enumerate() {
                let mut carries: Vec<_> = carries.iter().map(|x| u128::from_le_bytes(*x)).collect();
                for bit in 0..width {
                    let full_adder = |(row, carry): (usize, &u128)| {
                        let at = (batch * BATCH + row) * width + bit;
                        let [a, b] = [left[at], right[at]].map(u128::from_le_bytes);
                        sums[at] = (a ^ b ^ carry).to_le_bytes();
                        [a ^ carry, b ^ carry]
                    };
                    let pairs: Vec<_> = carries.iter().enumerate().map(full_adder).collect();
                    if bit + 1 < width {
                        for (carry, flip) in carries.iter_mut().zip(or_error(self.and(&pairs), "too few tables")?) {
                            *carry ^= flip;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Hands over the tables that the garbler has made, or those that the evaluator has not used.
    fn tables<'py>(&mut self, py: Python<'py>) -> Bound<'py, PyBytes> {
        match &mut self.side {
            Side::Garbler { tables, .. } => PyBytes::new(py, &std::mem::take(tables)),
            Side::Evaluator { tables, used } => PyBytes::new(py, &tables[*used..]),
        }
    }
}
