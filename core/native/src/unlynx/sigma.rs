//! Fiat and Shamir's transform, and Schnorr's proof for any set of linear equations in secret scalars.

use ff::PrimeField;
use sha2::{Digest, Sha512};

use super::curve::{Curve, Reader, randoms, reduced, write_points, write_scalars};

/// All that has been said so far. Each field carries its length, so no two lists hash alike.
#[derive(Clone)]
pub struct Said(Sha512);

impl Said {
    /// The context names the study, the prover and the step.
    pub fn new(purpose: &str, context: &[u8], statement: &[&[u8]]) -> Self {
        let start = Self(Sha512::new()).and(b"cipherpool/1/unlynx").and(purpose.as_bytes()).and(context);
        statement.iter().fold(start, |said, field| said.and(field))
    }

    pub fn and(self, field: &[u8]) -> Self {
        Self(self.0.chain_update((field.len() as u64).to_be_bytes()).chain_update(field))
    }

    pub fn digest(&self) -> [u8; 64] {
        self.0.clone().finalize().into()
    }

    pub fn challenge<F: PrimeField>(&self) -> F {
        reduced(&self.digest())
    }

    /// Weights that fold many claims into one. With 192 bits, a prover gains nothing by trying many statements.
    pub fn weights<F: PrimeField>(&self, count: usize) -> Vec<F> {
        let seed = self.clone().and(b"weights").digest();
        let block =
            |number: usize| Sha512::new_with_prefix(seed).chain_update((number as u64).to_be_bytes()).finalize();
        (0..count).map(|number| reduced(&block(number)[..24])).collect()
    }
}

/// A point, and the multiples of secrets (by number) that it is the sum of.
pub type Equation<G> = (G, Vec<(usize, G)>);

fn challenge<G: Curve>(said: Said, equations: &[Equation<G>], commitments: &[G]) -> G::Scalar {
    let stated = equations.iter().flat_map(|(sum, terms)| terms.iter().map(|term| term.1).chain([*sum]));
    said.and(&write_points(&stated.collect::<Vec<_>>())).and(&write_points(commitments)).challenge()
}

/// The challenge, and then a response for each secret.
pub fn prove<G: Curve>(said: Said, equations: &[Equation<G>], secrets: &[G::Scalar]) -> Vec<u8> {
    let nonces = randoms::<G::Scalar>(secrets.len());
    let commit = |(_, terms): &Equation<G>| terms.iter().map(|(secret, base)| *base * nonces[*secret]).sum();
    let c = challenge(said, equations, &equations.iter().map(commit).collect::<Vec<G>>());
    let responses = nonces.iter().zip(secrets).map(|(nonce, secret)| *nonce + c * secret);
    write_scalars(&[c].into_iter().chain(responses).collect::<Vec<_>>())
}

pub fn verify<G: Curve>(said: Said, equations: &[Equation<G>], secrets: usize, mut proof: Reader) -> Option<()> {
    let (c, responses) = (proof.scalars::<G::Scalar>(1)?[0], proof.scalars::<G::Scalar>(secrets)?);
    proof.end()?;
    let commitment = |(sum, terms): &Equation<G>| {
        terms.iter().map(|(secret, base)| *base * responses[*secret]).sum::<G>() - *sum * c
    };
    (challenge(said, equations, &equations.iter().map(commitment).collect::<Vec<_>>()) == c).then_some(())
}
