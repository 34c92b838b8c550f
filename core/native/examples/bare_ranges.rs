//! The peers of the range-proof benchmark, on the same libraries as the product.
//!
//! Each line of input asks for one run, and gets a line with the seconds to prove, to verify and to set up:
//! - `printed COUNT`: Algorithm 2 of the report on Prio and UnLynx for [0, 16^16) and one signer, equation by
//!   equation. It is forgeable, and good only for timing.
//! - `bulletproofs COUNT`: `tari_bulletproofs_plus` on 64-bit values, eight to a proof, verified in batches.
//!
//! Proving ends with the proof, and verifying starts from it, so neither includes making the commitments. The printed
//! proof is never serialised. Setting up is making the signatures, or the crate's generators.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use blstrs::{G1Projective as G1, G2Affine, G2Projective, Gt, Scalar, pairing};
use ff::Field;
use group::Group;
use sha2::{Digest, Sha512};
use tari_bulletproofs_plus::Transcript;
use tari_bulletproofs_plus::commitment_opening::CommitmentOpening;
use tari_bulletproofs_plus::generators::pedersen_gens::ExtensionDegree;
use tari_bulletproofs_plus::range_parameters::RangeParameters;
use tari_bulletproofs_plus::range_proof::{RangeProof, VerifyAction};
use tari_bulletproofs_plus::range_statement::RangeStatement;
use tari_bulletproofs_plus::range_witness::RangeWitness;
use tari_bulletproofs_plus::ristretto::create_pedersen_gens_with_extension_degree;

const BASE: u64 = 16;
const DIGITS: usize = 16;
const VALUES_IN_A_PROOF: usize = 8;
const PROOFS_IN_A_BATCH: usize = 64;

fn entropy() -> [u8; 64] {
    let mut bytes = [0; 64];
    getrandom::fill(&mut bytes).expect("the system has randomness");
    bytes
}

fn number() -> u64 {
    getrandom::u64().expect("the system has randomness")
}

fn reduced(bytes: &[u8]) -> Scalar {
    let radix = Scalar::from(u64::MAX) + Scalar::ONE;
    bytes.as_chunks().0.iter().fold(Scalar::ZERO, |high, word| high * radix + Scalar::from(u64::from_be_bytes(*word)))
}

fn random() -> Scalar {
    reduced(&entropy())
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    (black_box(work()), started.elapsed().as_secs_f64())
}

/// The report's pairing is symmetric. Here the second argument lies in G2, and e(B, B) is computed once.
struct Public {
    key: G1,
    y: G2Affine,
    base: G2Affine,
    base_paired: Gt,
    signatures: Vec<G1>,
}

struct Digit {
    blinded: G1,
    a: Gt,
    z_digit: Scalar,
    z_v: Scalar,
}

struct Proof {
    d: G1,
    z_r: Scalar,
    digits: Vec<Digit>,
}

impl Public {
    fn new() -> Self {
        let (x, base) = (random(), G2Affine::from(G2Projective::generator()));
        Self {
            key: G1::generator() * random(),
            y: (base * x).into(),
            base,
            base_paired: pairing(&G1::generator().into(), &base),
            signatures: (0..BASE).map(|j| G1::generator() * (x + Scalar::from(j)).invert().unwrap()).collect(),
        }
    }

    fn challenge(&self, commitment: G1) -> Scalar {
        let hash = Sha512::new_with_prefix(G1::generator().to_compressed()).chain_update(commitment.to_compressed());
        reduced(&hash.chain_update(self.y.to_compressed()).finalize())
    }

    fn prove(&self, commitment: G1, value: u64, r: Scalar) -> Proof {
        let c = self.challenge(commitment);
        let mut proof = Proof { d: G1::identity(), z_r: -r * c, digits: Vec::new() };
        for power in (0..DIGITS as u32).map(|j| BASE.pow(j)) {
            let (digit, [v, s, t, m]) = (value / power % BASE, [(); 4].map(|()| random()));
            let blinded = self.signatures[digit as usize] * v;
            let a = pairing(&blinded.into(), &self.base) * -s + self.base_paired * t;
            proof.digits.push(Digit { blinded, a, z_digit: s - Scalar::from(digit) * c, z_v: t - v * c });
            proof.d += G1::generator() * (Scalar::from(power) * s) + self.key * m;
            proof.z_r += m;
        }
        proof
    }

    /// Lines 21 and 22.
    fn verify(&self, commitment: G1, proof: &Proof) -> bool {
        let c = self.challenge(commitment);
        let folded = proof.digits.iter().rev().fold(Scalar::ZERO, |high, x| high * Scalar::from(BASE) + x.z_digit);
        let holds = |x: &Digit| {
            let blinded = x.blinded.into();
            x.a == pairing(&blinded, &self.y) * c
                + pairing(&blinded, &self.base) * -x.z_digit
                + self.base_paired * x.z_v
        };
        proof.d == commitment * c + self.key * proof.z_r + G1::generator() * folded && proof.digits.iter().all(holds)
    }
}

fn printed(count: usize) -> [f64; 3] {
    let (public, setting_up) = timed(Public::new);
    let mut seconds = [0.0, 0.0, setting_up];
    for _ in 0..count {
        let (value, r) = (number(), random());
        let commitment = G1::generator() * Scalar::from(value) + public.key * r;
        let (proof, proving) = timed(|| public.prove(commitment, value, r));
        let (holds, verifying) = timed(|| public.verify(commitment, &proof));
        assert!(holds && !public.verify(commitment + G1::generator(), &proof));
        seconds = [seconds[0] + proving, seconds[1] + verifying, setting_up];
    }
    seconds
}

fn bulletproofs(count: usize) -> [f64; 3] {
    assert!(count.is_multiple_of(VALUES_IN_A_PROOF));
    let bases = create_pedersen_gens_with_extension_degree(ExtensionDegree::DefaultPedersen);
    let (parameters, setting_up) = timed(|| RangeParameters::init(64, VALUES_IN_A_PROOF, bases).expect("powers of 2"));
    let claim = |_| {
        let draw = |()| (number(), curve25519_dalek::Scalar::from_bytes_mod_order_wide(&entropy()));
        let secrets = [(); VALUES_IN_A_PROOF].map(draw);
        let commitments = secrets.map(|(value, r)| parameters.pc_gens().commit(&value.into(), &[r]).expect("one r"));
        let statement = RangeStatement::init(parameters.clone(), commitments.into(), vec![None; secrets.len()], None);
        let witness = RangeWitness::init(secrets.map(|(value, r)| CommitmentOpening::new(value, vec![r])).into());
        (statement.expect("eight commitments"), witness.expect("eight openings"))
    };
    let (statements, witnesses): (Vec<_>, Vec<_>) = (0..count / VALUES_IN_A_PROOF).map(claim).unzip();
    let transcript = Transcript::new(b"bench");
    let prove = |(statement, witness)| {
        RangeProof::prove(&mut transcript.clone(), statement, witness).expect("values in range").to_bytes()
    };
    let (written, proving) = timed(|| statements.iter().zip(&witnesses).map(prove).collect::<Vec<_>>());
    let ((), verifying) = timed(|| {
        for (statements, written) in statements.chunks(PROOFS_IN_A_BATCH).zip(written.chunks(PROOFS_IN_A_BATCH)) {
            let proofs: Vec<_> = written.iter().map(|x| RangeProof::from_bytes(x).expect("a proof")).collect();
            let mut transcripts = vec![transcript.clone(); proofs.len()];
            RangeProof::verify_batch(&mut transcripts, statements, &proofs, VerifyAction::VerifyOnly)
                .expect("honest proofs verify");
        }
    });
    [proving, verifying, setting_up]
}

fn main() -> Result<(), Box<dyn Error>> {
    for line in std::io::stdin().lines() {
        let [proving, verifying, setting_up] = match line?.split_once(' ') {
            Some(("printed", count)) => printed(count.parse()?),
            Some(("bulletproofs", count)) => bulletproofs(count.parse()?),
            _ => return Err("each line is: printed COUNT, or bulletproofs COUNT".into()),
        };
        println!("{proving} {verifying} {setting_up}");
    }
    Ok(())
}
