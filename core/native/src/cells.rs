//! The two loops that see every byte of a party's text file.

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

/// The top bit of each byte of the word that is `byte`.
fn matching(word: u64, byte: u8) -> u64 {
    const LOW: u64 = u64::from_ne_bytes([0x7f; 8]);
    let other = word ^ u64::from_ne_bytes([byte; 8]);
    !((other & LOW).wrapping_add(LOW) | other | LOW)
}

/// Where the block starts, and then the place after each delimiter and each line feed.
fn starts(block: &[u8], delimiter: u8) -> Vec<u32> {
    let mut found = Vec::with_capacity(block.len() / 4);
    found.push(0);
    let (strides, rest) = block.as_chunks::<64>();
    for (stride, first) in strides.iter().zip((1u32..).step_by(64)) {
        let mut ends = 0u64;
        for (word, shift) in stride.as_chunks::<8>().0.iter().copied().map(u64::from_le_bytes).zip((0..64).step_by(8)) {
            let tops = matching(word, delimiter) | matching(word, b'\n');
            ends |= (tops >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56 << shift; // Gathers the eight bits.
        }
        found.extend((0..ends.count_ones()).map(|_| {
            let at = ends.trailing_zeros();
            ends &= ends.wrapping_sub(1);
            first.wrapping_add(at)
        }));
    }
    let tail = rest.iter().zip(strides.len() as u32 * 64 + 1..);
    found.extend(tail.filter(|&(&byte, _)| byte == delimiter || byte == b'\n').map(|(_, after)| after));
    found
}

/// Arrow's offsets and bytes for one column.
fn column(block: &[u8], starts: &[u32], width: usize, position: usize) -> (Vec<u8>, Vec<u8>) {
    const SHORT: usize = 16;
    let mut offsets = vec![[0; 4]; (starts.len() - 1) / width + 1];
    let mut data = Vec::with_capacity(block.len() + SHORT);
    for (pair, end) in starts[position..].windows(2).step_by(width).zip(&mut offsets[1..]) {
        let (from, size) = (&block[pair[0] as usize..], (pair[1] - pair[0] - 1) as usize);
        let filled = data.len() + size;
        match from.first_chunk::<SHORT>() {
            // A copy of a fixed size is one instruction, where any other is a call.
            Some(short) if size <= SHORT => data.extend_from_slice(short),
            _ => data.extend_from_slice(&from[..size]),
        }
        data.truncate(filled);
        *end = (filled as u32).to_ne_bytes();
    }
    (offsets.into_flattened(), data)
}

fn split(block: &[u8], delimiter: u8, width: usize, wanted: &[usize]) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    if block.len() >= 1 << 31 || !block.ends_with(b"\n") || width == 0 || wanted.iter().any(|&at| at >= width) {
        return None;
    }
    let starts = starts(block, delimiter);
    let is_row = |row: &[u32]| {
        row.len() == width
            && row.iter().zip(1..).all(|(&after, place)| (block[after as usize - 1] == b'\n') == (place == width))
    };
    let regular = starts[1..].chunks(width).all(is_row);
    regular.then(|| wanted.iter().map(|&position| column(block, &starts, width, position)).collect())
}

type Column<'py> = (Bound<'py, PyBytes>, Bound<'py, PyBytes>);

/// The wanted columns of whole lines that have no quoted cell, unless some line has another width.
#[pyfunction]
pub fn split_lines<'py>(
    py: Python<'py>,
    block: &[u8],
    delimiter: u8,
    width: usize,
    wanted: Vec<usize>,
) -> Option<Vec<Column<'py>>> {
    let columns = py.detach(|| split(block, delimiter, width, &wanted))?;
    Some(columns.iter().map(|(offsets, data)| (PyBytes::new(py, offsets), PyBytes::new(py, data))).collect())
}
