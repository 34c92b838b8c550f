//! UnLynx: ElGamal under a collective key, written once over two groups, with a proof of every step.
//!
//! Python sees lists of points as their compressed encodings, end to end. A check gives None, or False, for anything
//! that is malformed or unproven. The GIL is released throughout.

mod bulletproofs;
mod curve;
mod digits;
mod elgamal;
mod logarithm;
mod range;
mod shuffle;
mod sigma;

use blstrs::G1Projective;
use curve25519_dalek::RistrettoPoint;
use group::Group;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::or_error;
use curve::{Curve, Reader, SCALAR, point, points, randoms, scalar, signed, write_points, write_scalars};
use digits::Alphabet;
use elgamal::Key;
use range::Range;

const MALFORMED: &str = "a point or a scalar is malformed, or a list has the wrong length";
/// How many bytes of its own a point of ristretto255 can carry.
const CARRIED: usize = 30;

/// Evaluates the body with the GIL released, and with the type G set to the group of `$self`.
macro_rules! in_group {
    ($self:ident, $py:ident, $g:ident => $body:expr) => {
        if $self.alphabets.is_some() {
            type $g = G1Projective;
            $py.detach(|| $body)
        } else {
            type $g = RistrettoPoint;
            $py.detach(|| $body)
        }
    };
}

fn encrypt<G: Curve>(key: &[u8], messages: impl Fn(&Key<G>) -> Option<Vec<G>>) -> Option<(Vec<u8>, Vec<u8>)> {
    let key = Key::<G>::read(key)?;
    let messages = messages(&key)?;
    let coins = randoms(messages.len());
    let halves: Vec<G> = messages.into_iter().zip(&coins).flat_map(|(x, coin)| key.encrypt(x, coin)).collect();
    Some((write_points(&halves), write_scalars(&coins)))
}

fn all_scalars<G: Curve>(bytes: &[u8]) -> Option<Vec<G::Scalar>> {
    Reader(bytes).scalars(bytes.len() / SCALAR)
}

/// The first point whose encoding has these bytes in its middle. About one candidate in four is a point.
fn carrying(bytes: &[u8]) -> Option<RistrettoPoint> {
    (0..1u16 << 14).find_map(|n| point(&[&[(n << 1) as u8], bytes, &[(n >> 7) as u8]].concat()))
}

#[pyclass(frozen)]
pub struct ElGamal {
    /// Set on BLS12-381.
    alphabets: Option<Vec<Alphabet>>,
}

#[pymethods]
impl ElGamal {
    /// On ristretto255, or with `pairing` on BLS12-381. There, a range that has the ends of one of `sets` is that set.
    #[new]
    #[pyo3(signature = (pairing, sets=Vec::new()))]
    fn new(pairing: bool, sets: Vec<Alphabet>) -> Self {
        Self { alphabets: pairing.then(|| digits::with_digits(&sets)) }
    }

    #[getter]
    fn point_bytes(&self, py: Python<'_>) -> usize {
        in_group!(self, py, G => G::BYTES)
    }

    /// A secret key, and its public key with a proof of possession.
    fn key_pair(&self, py: Python<'_>, context: &[u8]) -> (Vec<u8>, Vec<u8>) {
        in_group!(self, py, G => {
            let secret = elgamal::new_secret::<G>();
            (write_scalars(&[secret]), elgamal::publish::<G>(secret, context))
        })
    }

    fn check_key<'a>(&self, py: Python<'_>, published: &'a [u8], context: &[u8]) -> Option<&'a [u8]> {
        in_group!(self, py, G => elgamal::check_key::<G>(published, context))
    }

    /// Lists of `count` points, added place by place.
    fn add(&self, py: Python<'_>, lists: Vec<PyBackedBytes>, count: usize) -> PyResult<Vec<u8>> {
        let sums = in_group!(self, py, G => {
            let mut sums = vec![G::identity(); count];
            for list in &lists {
                sums.iter_mut().zip(points::<G>(list, count)?).for_each(|(sum, point)| *sum += point);
            }
            Some(write_points(&sums))
        });
        or_error(sums, MALFORMED)
    }

    /// Rows of `width` points, added up by the group that each is in. A row in no group is left out.
    fn add_rows(
        &self,
        py: Python<'_>,
        rows: &[u8],
        width: usize,
        groups: Vec<Option<usize>>,
        count: usize,
    ) -> PyResult<Vec<u8>> {
        let sums = in_group!(self, py, G => {
            let mut sums = vec![G::identity(); count * width];
            for (row, group) in rows.chunks(width.max(1) * G::BYTES).zip(groups).filter_map(|(row, x)| Some((row, x?))) {
                let own = sums.get_mut(group * width..(group + 1) * width)?;
                own.iter_mut().zip(points::<G>(row, width)?).for_each(|(sum, point)| *sum += point);
            }
            Some(write_points(&sums))
        });
        or_error(sums, MALFORMED)
    }

    /// The generator times each of these public numbers.
    fn multiples(&self, py: Python<'_>, values: Vec<i128>) -> Vec<u8> {
        in_group!(self, py, G => {
            let table = G::generator().table();
            write_points(&values.iter().map(|value| G::times(&table, &signed(*value))).collect::<Vec<_>>())
        })
    }

    /// Points of ristretto255 that carry 30 bytes each, after their first byte.
    #[staticmethod]
    fn embed(py: Python<'_>, bytes: &[u8]) -> PyResult<Vec<u8>> {
        let carriers = py.detach(|| bytes.chunks(CARRIED).map(carrying).collect::<Option<Vec<_>>>());
        or_error(carriers.map(|carriers| write_points(&carriers)), MALFORMED)
    }

    /// The ciphertexts, and their coins.
    fn encrypt(&self, py: Python<'_>, key: &[u8], values: Vec<i128>) -> PyResult<(Vec<u8>, Vec<u8>)> {
        let made = in_group!(self, py, G => {
            encrypt::<G>(key, |key| Some(values.iter().map(|value| key.base_times(&signed(*value))).collect()))
        });
        or_error(made, MALFORMED)
    }

    fn encrypt_points(&self, py: Python<'_>, key: &[u8], messages: &[u8]) -> PyResult<(Vec<u8>, Vec<u8>)> {
        let made = in_group!(self, py, G => encrypt::<G>(key, |_| points(messages, messages.len() / G::BYTES)));
        or_error(made, MALFORMED)
    }

    fn prove_coins(&self, py: Python<'_>, sent: &[u8], coins: &[u8], context: &[u8]) -> PyResult<Vec<u8>> {
        or_error(
            in_group!(self, py, G => elgamal::prove_coins::<G>(sent, &all_scalars::<G>(coins)?, context)),
            MALFORMED,
        )
    }

    fn check_coins(&self, py: Python<'_>, sent: &[u8], proof: &[u8], context: &[u8]) -> bool {
        in_group!(self, py, G => elgamal::check_coins::<G>(sent, proof, context).is_some())
    }

    /// An aggregator's signatures on the digits and the sets. Bulletproofs need none.
    fn sign_digits(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        or_error(py.detach(|| self.alphabets.as_deref().map_or(Some(Vec::new()), digits::sign)), MALFORMED)
    }

    fn check_signer(&self, py: Python<'_>, published: &[u8]) -> bool {
        py.detach(|| {
            self.alphabets.as_ref().map_or(published.is_empty(), |x| digits::check_signer(published, x).is_some())
        })
    }

    fn range_bytes(&self, ranges: Vec<Range>, signers: usize) -> PyResult<usize> {
        let size =
            self.alphabets.as_ref().map_or_else(|| bulletproofs::size(&ranges), |x| digits::size(&ranges, x, signers));
        or_error(size, "a range is empty, or spans more than 64 bits")
    }

    /// `statement` is the key, the ciphertexts, their ranges and the signers. `witness` is the values and the coins.
    fn prove_ranges(
        &self,
        py: Python<'_>,
        statement: Claims,
        witness: (Vec<i128>, PyBackedBytes),
        context: &[u8],
    ) -> PyResult<Vec<u8>> {
        let ((key, sent, ranges, signers), (values, coins)) = (&statement, &witness);
        let fits = values.len() == ranges.len() && coins.len() == SCALAR * ranges.len();
        let proof = py.detach(|| match self.alphabets.as_ref().filter(|_| fits) {
            None if !fits => None,
            None => {
                bulletproofs::prove(point(key)?, sent, ranges, values, &all_scalars::<RistrettoPoint>(coins)?, context)
            }
            Some(alphabets) => {
                let signers = &signers.iter().map(|signer| &signer[..]).collect::<Vec<_>>();
                let statement = digits::Statement { key: point(key)?, sent, ranges, alphabets, signers, context };
                statement.prove(values, &all_scalars::<G1Projective>(coins)?)
            }
        });
        or_error(proof, "the values do not fit the statement")
    }

    fn check_ranges(&self, py: Python<'_>, statement: Claims, proof: &[u8], context: &[u8]) -> bool {
        let (key, sent, ranges, signers) = &statement;
        let signers = &signers.iter().map(|signer| &signer[..]).collect::<Vec<_>>();
        let verdict = py.detach(|| match &self.alphabets {
            None => bulletproofs::verify(point(key)?, sent, ranges, proof, context),
            Some(alphabets) => {
                digits::Statement { key: point(key)?, sent, ranges, alphabets, signers, context }.verify(proof)
            }
        });
        verdict.is_some()
    }

    fn blind(&self, py: Python<'_>, given: &[u8], apart: bool, context: &[u8]) -> PyResult<Vec<u8>> {
        or_error(in_group!(self, py, G => elgamal::blind::<G>(given, apart, context)), MALFORMED)
    }

    fn check_blinded<'a>(
        &self,
        py: Python<'_>,
        given: &[u8],
        apart: bool,
        made: &'a [u8],
        context: &[u8],
    ) -> Option<&'a [u8]> {
        in_group!(self, py, G => elgamal::check_blinded::<G>(given, apart, made, context))
    }

    fn switch(
        &self,
        py: Python<'_>,
        secret: &[u8],
        target: Option<&[u8]>,
        given: &[u8],
        context: &[u8],
    ) -> PyResult<Vec<u8>> {
        let made = in_group!(self, py, G => {
            let target = target.map_or(Some(None), |bytes| Key::<G>::read(bytes).map(Some))?;
            elgamal::switch::<G>(scalar(secret)?, target, given, context)
        });
        or_error(made, MALFORMED)
    }

    fn check_switched<'a>(
        &self,
        py: Python<'_>,
        own: &[u8],
        target: Option<&[u8]>,
        given: &[u8],
        made: &'a [u8],
        context: &[u8],
    ) -> Option<&'a [u8]> {
        in_group!(self, py, G => elgamal::check_switched::<G>(own, target, given, made, context))
    }

    fn open(&self, py: Python<'_>, given: &[u8], shares: &[u8], secret: Option<&[u8]>) -> PyResult<Vec<u8>> {
        let opened = in_group!(self, py, G => {
            let secret = secret.map_or(Some(None), |bytes| scalar(bytes).map(Some))?;
            Some(write_points(&elgamal::open::<G>(given, shares, secret)?))
        });
        or_error(opened, MALFORMED)
    }

    fn logarithms(&self, py: Python<'_>, opened: &[u8], bounds: Vec<Range>) -> PyResult<Vec<Option<i128>>> {
        or_error(
            in_group!(self, py, G => Some(logarithm::logarithms(&points::<G>(opened, bounds.len())?, &bounds))),
            MALFORMED,
        )
    }

    fn shuffle_bytes(&self, py: Python<'_>, rows: usize, width: usize) -> usize {
        in_group!(self, py, G => shuffle::size::<G>(rows, width))
    }

    fn shuffle(&self, py: Python<'_>, key: &[u8], given: &[u8], width: usize, context: &[u8]) -> PyResult<Vec<u8>> {
        or_error(in_group!(self, py, G => shuffle::shuffle(&Key::<G>::read(key)?, given, width, context)), MALFORMED)
    }

    fn check_shuffled<'a>(
        &self,
        py: Python<'_>,
        key: &[u8],
        given: &[u8],
        width: usize,
        made: &'a [u8],
        context: &[u8],
    ) -> Option<&'a [u8]> {
        in_group!(self, py, G => shuffle::check(&Key::<G>::read(key)?, given, width, made, context))
    }
}

type Claims = (PyBackedBytes, PyBackedBytes, Vec<Range>, Vec<PyBackedBytes>);
