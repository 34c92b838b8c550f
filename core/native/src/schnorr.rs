//! Schnorr's proof of knowledge of a discrete logarithm on ristretto255, made non-interactive.
//!
//! With secret k and public S = kG, the prover picks r and sends (c, m), where R = rG,
//! c = H(S, statement, R) and m = r + ck. The verifier recomputes R = mG - cS. Login proofs and
//! message signatures are both this proof; the first field of the statement tells them apart.

use curve25519_dalek::ristretto::{CompressedRistretto, RistrettoPoint};
use curve25519_dalek::scalar::Scalar;
use curve25519_dalek::traits::IsIdentity;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sha2::{Digest, Sha512};
use zeroize::Zeroizing;

/// Hashes fields to a scalar. Each carries its length, so no two lists hash alike.
fn hash<'a>(label: &'a [u8], fields: impl IntoIterator<Item = &'a [u8]>) -> Scalar {
    let mut state = Sha512::new();
    for field in [label].into_iter().chain(fields) {
        state.update((field.len() as u64).to_be_bytes());
        state.update(field);
    }
    Scalar::from_hash(state)
}

fn bound_to(label: &[u8], first: &[u8], statement: &[PyBackedBytes], last: &[u8]) -> Scalar {
    let middle = statement.iter().map(|field| &field[..]);
    hash(label, [first].into_iter().chain(middle).chain([last]))
}

fn challenge(public: &[u8], statement: &[PyBackedBytes], commitment: &RistrettoPoint) -> Scalar {
    let commitment = commitment.compress();
    bound_to(b"cipherpool/1/schnorr", public, statement, commitment.as_bytes())
}

#[pyclass(frozen)]
pub struct SchnorrKey {
    secret: Zeroizing<Scalar>,
    #[pyo3(get)]
    public: [u8; 32],
}

#[pymethods]
impl SchnorrKey {
    #[new]
    fn new(seed: [u8; 32]) -> Self {
        let secret = Zeroizing::new(hash(b"cipherpool/1/schnorr-key", [&seed[..]]));
        let public = RistrettoPoint::mul_base(&secret).compress().to_bytes();
        Self { secret, public }
    }

    fn prove(&self, statement: Vec<PyBackedBytes>) -> PyResult<Vec<u8>> {
        let mut fresh = Zeroizing::new([0; 32]);
        getrandom::fill(&mut *fresh).map_err(|error| PyOSError::new_err(error.to_string()))?;
        // Mixing in the key and the statement keeps r unique even in a cloned virtual machine.
        let label = b"cipherpool/1/schnorr-nonce";
        let r = Zeroizing::new(bound_to(label, self.secret.as_bytes(), &statement, &*fresh));
        let c = challenge(&self.public, &statement, &RistrettoPoint::mul_base(&r));
        let m = *r + c * *self.secret;
        Ok([c.to_bytes(), m.to_bytes()].concat())
    }
}

pub fn canonical_scalar(bytes: &[u8]) -> Option<Scalar> {
    Scalar::from_canonical_bytes(bytes.try_into().ok()?).into()
}

#[pyfunction]
pub fn schnorr_verify(public: &[u8], statement: Vec<PyBackedBytes>, proof: &[u8]) -> bool {
    let check = || {
        let (c, m) = proof.split_at_checked(32)?;
        let (c, m) = (canonical_scalar(c)?, canonical_scalar(m)?);
        let key = CompressedRistretto::from_slice(public).ok()?.decompress()?;
        let commitment = RistrettoPoint::vartime_double_scalar_mul_basepoint(&-c, &key, &m);
        // Everybody knows the logarithm of the identity.
        Some(!key.is_identity() && challenge(public, &statement, &commitment) == c)
    };
    check() == Some(true)
}
