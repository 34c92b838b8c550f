//! Blinding on ristretto255. It commutes, so two servers can test a value against a set while each hides its own.

use curve25519_dalek::ristretto::{CompressedRistretto, RistrettoPoint};
use curve25519_dalek::scalar::Scalar;
use pyo3::prelude::*;

use crate::or_error;

/// Maps each 64-byte hash to a point, and multiplies it by the secret.
#[pyfunction]
pub fn blind_hashes(secret: [u8; 64], hashes: Vec<[u8; 64]>) -> Vec<[u8; 32]> {
    let factor = Scalar::from_bytes_mod_order_wide(&secret);
    let blind = |hash| (RistrettoPoint::from_uniform_bytes(hash) * factor).compress().0;
    hashes.iter().map(blind).collect()
}

/// Multiplies a point by the secret, or with `undo` by its inverse.
#[pyfunction]
pub fn blind_point(secret: [u8; 64], point: [u8; 32], undo: bool) -> PyResult<[u8; 32]> {
    let factor = Scalar::from_bytes_mod_order_wide(&secret);
    let point = or_error(CompressedRistretto(point).decompress(), "the point is malformed")?;
    Ok((point * if undo { factor.invert() } else { factor }).compress().0)
}
