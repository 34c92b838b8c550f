//! Keyed pseudonyms for the keys of a join.

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

const LENGTH: usize = 16;

/// The first 16 bytes of each text's keyed BLAKE3 hash. `ends` has the place in `texts` where each ends, in 64 bits.
#[pyfunction]
pub fn pseudonyms<'py>(py: Python<'py>, key: [u8; 32], texts: &[u8], ends: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    let ends = ends.as_chunks::<8>().0;
    PyBytes::new_with(py, ends.len() * LENGTH, |names| {
        let mut start = 0;
        for (name, end) in names.chunks_exact_mut(LENGTH).zip(ends) {
            let end = u64::from_le_bytes(*end) as usize;
            let text = crate::or_error(texts.get(start..end), "a text lies outside the buffer")?;
            name.copy_from_slice(&blake3::keyed_hash(&key, text).as_bytes()[..LENGTH]);
            start = end;
        }
        Ok(())
    })
}

/// Gives each pseudonym a number of 64 bits. Equal ones get the same, and numbers count up from 0 without a gap.
#[pyfunction]
pub fn number_pseudonyms(names: &[u8]) -> Vec<u8> {
    let names = names.as_chunks::<LENGTH>().0;
    let mut numbers = HashMap::with_capacity(names.len());
    let number = |name| {
        let next = numbers.len() as u64;
        numbers.entry(name).or_insert(next).to_le_bytes()
    };
    names.iter().flat_map(number).collect()
}
