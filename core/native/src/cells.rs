//! Reads the plain numbers of a party's text file, a column at a time.

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};

use crate::or_error;

/// Any number of this many digits fits 64 bits.
const DIGITS: usize = 18;
const POWERS: [i64; DIGITS + 1] = {
    let (mut powers, mut at) = ([1; DIGITS + 1], 1);
    while at <= DIGITS {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

// What is known of a cell. `plain.py` has the same bits.
const DONE: u8 = 1;
const ROUNDED: u8 = 2;
const TWO_WAY: u8 = 4;
const POINT: u8 = 8;
const COMMA: u8 = 16;

/// An optional minus, digits, and at most one mark between digits, in units of the last place.
fn number(cell: &[u8], places: usize) -> Option<(i64, u8)> {
    let text = cell.strip_prefix(b"-").unwrap_or(cell);
    if text.len() > DIGITS {
        return None;
    }
    let (mut value, mut before, mut flags) = (0i64, text.len(), DONE);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value.wrapping_mul(10).wrapping_add(i64::from(byte & 15)),
            b'.' | b',' if flags == DONE && at + 1 < text.len() => {
                (before, flags) = (at, DONE | if byte == b'.' { POINT } else { COMMA });
            }
            _ => return None,
        }
    }
    if before == 0 || before + places > DIGITS {
        return None;
    }
    let after = text.len().saturating_sub(before + 1);
    if after == 3 && before <= 3 && text[0] != b'0' {
        flags |= TWO_WAY;
    }
    let code = if after > places {
        let unit = POWERS[after - places];
        let code = (value + unit / 2) / unit;
        match (value - code * unit).abs() {
            0 => {}
            // Telling float residue from a real last digit is left to the cell grammar.
            error if error <= unit / 1000 => return None,
            _ => flags |= ROUNDED,
        }
        code
    } else {
        value * POWERS[places - after]
    };
    Some((if text.len() < cell.len() { -code } else { code }, flags))
}

fn numbers(offsets: &[u8], data: &[u8], places: usize) -> Option<(Vec<u8>, Vec<u8>)> {
    let ends = offsets.as_chunks::<4>().0;
    let count = ends.len().checked_sub(1)?;
    let (mut codes, mut flags) = (vec![[0; 8]; count], vec![0; count]);
    for ((pair, code), known) in ends.windows(2).zip(&mut codes).zip(&mut flags) {
        let cell = data.get(u32::from_ne_bytes(pair[0]) as usize..u32::from_ne_bytes(pair[1]) as usize)?;
        if let Some((value, found)) = number(cell, places) {
            (*code, *known) = (value.to_ne_bytes(), found);
        }
    }
    Some((codes.into_flattened(), flags))
}

/// A 64-bit code and a byte of flags for each of Arrow's strings. Both are zero for a cell that is not plain.
#[pyfunction]
pub fn read_numbers<'py>(
    py: Python<'py>,
    offsets: &[u8],
    data: &[u8],
    places: u8,
) -> PyResult<(Bound<'py, PyByteArray>, Bound<'py, PyBytes>)> {
    let read = py.detach(|| numbers(offsets, data, places.into()));
    let (codes, flags) = or_error(read, "the offsets do not fit the text")?;
    Ok((PyByteArray::new(py, &codes), PyBytes::new(py, &flags)))
}
