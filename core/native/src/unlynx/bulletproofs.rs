//! Ranges on ristretto255 by Bulletproofs+. A ciphertext's second half is a Pedersen commitment, with the collective
//! key as its blinding base. It binds unless every aggregator colludes. One more proof ties the first half to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use curve25519_dalek::constants::{RISTRETTO_BASEPOINT_COMPRESSED, RISTRETTO_BASEPOINT_POINT};
use curve25519_dalek::ristretto::CompressedRistretto;
use curve25519_dalek::{RistrettoPoint, Scalar};
use tari_bulletproofs_plus::commitment_opening::CommitmentOpening;
use tari_bulletproofs_plus::generators::pedersen_gens::ExtensionDegree;
use tari_bulletproofs_plus::range_parameters::RangeParameters;
use tari_bulletproofs_plus::range_proof::{RangeProof, VerifyAction};
use tari_bulletproofs_plus::range_statement::RangeStatement;
use tari_bulletproofs_plus::range_witness::RangeWitness;
use tari_bulletproofs_plus::{PedersenGens, Transcript};

use super::curve::{Curve, Reader, SCALAR, dot, every, points, signed};
use super::range::{self, Range, Side};
use super::sigma::{self, Equation, Said};

type G = RistrettoPoint;

/// One proof covers this many bits. More would be smaller, and take longer to set up than they save.
const BITS_IN_A_PROOF: usize = 512;
const PROOFS_IN_A_BATCH: usize = 64;

/// The sides of each proof, by their number of bits. A proof takes a power of two of them, and so may repeat one.
fn plan(ranges: &[Range]) -> Option<BTreeMap<usize, Vec<Vec<Side>>>> {
    let mut by_bits = BTreeMap::<usize, Vec<Side>>::new();
    for (entry, range) in ranges.iter().enumerate() {
        let bits = range::bits(*range)?.next_power_of_two();
        by_bits.entry(bits as usize).or_default().extend(Side::of(entry, *range, bits));
    }
    let padded = |sides: &[Side]| sides.iter().cycle().take(sides.len().next_power_of_two().max(2)).copied().collect();
    let proofs = |(bits, sides): (usize, Vec<Side>)| (bits, sides.chunks(BITS_IN_A_PROOF / bits).map(padded).collect());
    Some(by_bits.into_iter().map(proofs).collect())
}

fn proof_size(bits: usize, sides: &[Side]) -> usize {
    1 + 32 * (6 + 2 * (bits * sides.len()).ilog2() as usize)
}

pub fn size(ranges: &[Range]) -> Option<usize> {
    let each = |(bits, proofs): (usize, Vec<Vec<Side>>)| proofs.iter().map(|x| proof_size(bits, x)).sum::<usize>();
    Some(plan(ranges)?.into_iter().map(each).sum::<usize>() + 3 * SCALAR)
}

struct Claims<'a> {
    key: G,
    ciphertexts: Vec<G>,
    /// The encoding of each point of `ciphertexts`. Parsing has shown it to be the canonical one.
    encodings: &'a [[u8; 32]],
    said: Said,
    origins: HashMap<i128, G>,
}

impl<'a> Claims<'a> {
    fn new(key: G, sent: &'a [u8], ranges: &[Range], context: &[u8]) -> Option<Self> {
        let said = Said::new("bulletproofs", context, &[key.compress().as_bytes(), sent, &range::write(ranges)]);
        let mut origins = HashMap::new();
        for origin in ranges.iter().flat_map(|(low, high)| [*low, *high]) {
            origins.entry(origin).or_insert_with(|| G::mul_base(&signed(origin)));
        }
        Some(Self { key, ciphertexts: points(sent, 2 * ranges.len())?, encodings: sent.as_chunks().0, said, origins })
    }

    /// Making them takes longer than checking hundreds of values, so the last few are kept.
    fn parameters(&self, bits: usize, most: usize) -> Option<RangeParameters<G>> {
        type Made = ((G, usize, usize), RangeParameters<G>);
        static MADE: Mutex<Vec<Made>> = Mutex::new(Vec::new());
        let (mut made, wanted) = (MADE.lock().ok()?, (self.key, bits, most));
        if let Some((_, parameters)) = made.iter().find(|(known, _)| *known == wanted) {
            return Some(parameters.clone());
        }
        let bases = PedersenGens {
            h_base: RISTRETTO_BASEPOINT_POINT,
            h_base_compressed: RISTRETTO_BASEPOINT_COMPRESSED,
            g_base_vec: vec![self.key],
            g_base_compressed_vec: vec![self.key.compress()],
            extension_degree: ExtensionDegree::DefaultPedersen,
        };
        let parameters = RangeParameters::init(bits, most, bases).ok()?;
        made.truncate(7);
        made.insert(0, (wanted, parameters.clone()));
        Some(parameters)
    }

    /// A side's commitment, and its encoding. Counted up from zero, it is the ciphertext's second half as it was sent.
    fn commitment(&self, side: &Side) -> (G, CompressedRistretto) {
        let point = side.commitment(&self.ciphertexts, self.origins[&side.origin]);
        let as_sent = side.sign > 0 && side.origin == 0;
        (point, if as_sent { CompressedRistretto(self.encodings[2 * side.entry + 1]) } else { point.compress() })
    }

    /// `RangeStatement::init` would encode every commitment again, which costs as much as parsing it.
    fn statement(&self, parameters: &RangeParameters<G>, sides: &[Side]) -> Option<RangeStatement<G>> {
        let (commitments, commitments_compressed) = sides.iter().map(|side| self.commitment(side)).unzip();
        let fits = sides.len().is_power_of_two() && sides.len() <= parameters.max_aggregation_factor();
        fits.then(|| RangeStatement {
            generators: parameters.clone(),
            commitments,
            commitments_compressed,
            minimum_value_promises: vec![None; sides.len()],
            seed_nonce: None,
        })
    }

    fn transcript(&self) -> Transcript {
        let mut transcript = Transcript::new(b"cipherpool/1/unlynx");
        transcript.append_message(b"statement", &self.said.digest());
        transcript
    }

    /// That both halves of every ciphertext share their r. The secrets are the weighted sums of the r and the values.
    fn link(&self) -> (Vec<Scalar>, [Equation<G>; 2]) {
        let weights = self.said.weights(self.ciphertexts.len() / 2);
        let [first, second] = [0, 1].map(|half| G::public_sum(&weights, &every(&self.ciphertexts, half, 2)));
        let base = RISTRETTO_BASEPOINT_POINT;
        (weights, [(first, vec![(0, base)]), (second, vec![(0, self.key), (1, base)])])
    }
}

/// None if a value is outside its range.
pub fn prove(
    key: G,
    sent: &[u8],
    ranges: &[Range],
    values: &[i128],
    coins: &[Scalar],
    context: &[u8],
) -> Option<Vec<u8>> {
    let (claims, mut written) = (Claims::new(key, sent, ranges, context)?, Vec::new());
    for (bits, proofs) in plan(ranges)? {
        let parameters = claims.parameters(bits, proofs[0].len())?;
        for sides in proofs {
            let open =
                |side: &Side| Some(CommitmentOpening::new(side.value(values).try_into().ok()?, vec![side.coin(coins)]));
            let witness = RangeWitness::init(sides.iter().map(open).collect::<Option<_>>()?).ok()?;
            let proof = RangeProof::prove(&mut claims.transcript(), &claims.statement(&parameters, &sides)?, &witness);
            written.extend(proof.ok()?.to_bytes());
        }
    }
    let ((weights, equations), values) = (claims.link(), values.iter().copied().map(signed).collect::<Vec<_>>());
    written.extend(sigma::prove(claims.said, &equations, &[dot(&weights, coins), dot(&weights, &values)]));
    Some(written)
}

pub fn verify(key: G, sent: &[u8], ranges: &[Range], proof: &[u8], context: &[u8]) -> Option<()> {
    let (claims, mut reader) = (Claims::new(key, sent, ranges, context)?, Reader(proof));
    for (bits, proofs) in plan(ranges)? {
        let parameters = claims.parameters(bits, proofs[0].len())?;
        for batch in proofs.chunks(PROOFS_IN_A_BATCH) {
            let read = |sides: &Vec<Side>| RangeProof::from_bytes(reader.bytes(proof_size(bits, sides))?).ok();
            let proofs: Vec<_> = batch.iter().map(read).collect::<Option<_>>()?;
            let statements: Vec<_> = batch.iter().map(|x| claims.statement(&parameters, x)).collect::<Option<_>>()?;
            let mut transcripts = vec![claims.transcript(); batch.len()];
            RangeProof::verify_batch(&mut transcripts, &statements, &proofs, VerifyAction::VerifyOnly).ok()?;
        }
    }
    let (_, equations) = claims.link();
    sigma::verify(claims.said, &equations, 2, reader)
}
