//! Every verifier of UnLynx, in both groups: it accepts a statement and its proof only if neither was changed.

#![no_main]

#[allow(dead_code)]
#[path = "../src/unlynx"]
mod product {
    pub mod bulletproofs;
    pub mod curve;
    pub mod digits;
    pub mod elgamal;
    pub mod range;
    pub mod shuffle;
    pub mod sigma;
}
mod edits;

use std::sync::LazyLock;

use blstrs::G1Projective;
use curve25519_dalek::RistrettoPoint;
use product::curve::{Curve, point, randoms, signed, write_points};
use product::elgamal::{self, Key};
use product::range::Range;
use product::{bulletproofs, digits, shuffle};

const CONTEXT: &[u8] = b"fuzz";
const VALUES: [i128; 2] = [-1, 5];
const RANGES: [Range; 2] = [(-3, 9), (0, 7)];

type Verifier = Box<dyn Fn(&[Vec<u8>]) -> Option<()> + Send + Sync>;
/// What the prover sent, and who checks it.
type Case = (Vec<Vec<u8>>, Verifier);

fn case(sent: &[&[u8]], verify: impl Fn(&[Vec<u8>]) -> Option<()> + Send + Sync + 'static) -> Case {
    (sent.iter().map(|field| field.to_vec()).collect(), Box::new(verify))
}

/// A secret key, its public key, ciphertexts of the values, and their coins.
struct Encrypted<G: Curve>(G::Scalar, Vec<u8>, Vec<u8>, Vec<G::Scalar>);

fn encrypted<G: Curve>() -> Encrypted<G> {
    let (secret, coins) = (elgamal::new_secret::<G>(), randoms(VALUES.len()));
    let public = write_points(&[G::generator() * secret]);
    let key = Key::<G>::read(&public).unwrap();
    let halves = VALUES.iter().zip(&coins).flat_map(|(x, coin)| key.encrypt(key.base_times(&signed(*x)), coin));
    Encrypted(secret, public, write_points(&halves.collect::<Vec<_>>()), coins)
}

fn steps<G: Curve>() -> Vec<Case> {
    let (Encrypted(secret, own, sent, coins), Encrypted(_, target, ..)) = (encrypted::<G>(), encrypted::<G>());
    let blinded = |apart| {
        case(&[&elgamal::blind::<G>(&sent, apart, CONTEXT).unwrap(), &sent], move |x| {
            elgamal::check_blinded::<G>(&x[1], apart, &x[0], CONTEXT).map(drop)
        })
    };
    let shuffled = |width| {
        let made = shuffle::shuffle(&Key::<G>::read(&own).unwrap(), &sent, width, CONTEXT).unwrap();
        case(&[&made, &sent, &own], move |x| {
            shuffle::check(&Key::<G>::read(&x[2])?, &x[1], width, &x[0], CONTEXT).map(drop)
        })
    };
    let switched = |target| elgamal::switch::<G>(secret, target, &sent, CONTEXT).unwrap();
    vec![
        case(&[&elgamal::publish::<G>(secret, CONTEXT)], |x| elgamal::check_key::<G>(&x[0], CONTEXT).map(drop)),
        case(&[&elgamal::prove_coins::<G>(&sent, &coins, CONTEXT).unwrap(), &sent], |x| {
            elgamal::check_coins::<G>(&x[1], &x[0], CONTEXT)
        }),
        case(&[&switched(None), &sent, &own], |x| {
            elgamal::check_switched::<G>(&x[2], None, &x[1], &x[0], CONTEXT).map(drop)
        }),
        case(&[&switched(Key::read(&target)), &sent, &own, &target], |x| {
            elgamal::check_switched::<G>(&x[2], Some(&x[3]), &x[1], &x[0], CONTEXT).map(drop)
        }),
        blinded(false),
        blinded(true),
        shuffled(1),
        shuffled(2),
    ]
}

fn bulletproof() -> Case {
    let Encrypted(_, key, sent, coins) = encrypted::<RistrettoPoint>();
    let proof = bulletproofs::prove(point(&key).unwrap(), &sent, &RANGES, &VALUES, &coins, CONTEXT).unwrap();
    case(&[&proof, &sent, &key], |x| bulletproofs::verify(point(&x[2])?, &x[1], &RANGES, &x[0], CONTEXT))
}

fn signed_digits() -> [Case; 2] {
    static ALPHABETS: LazyLock<Vec<digits::Alphabet>> = LazyLock::new(|| digits::with_digits(&[vec![0, 5, 7]]));
    fn statement<'a>(key: &[u8], sent: &'a [u8], signers: &'a [&'a [u8]]) -> Option<digits::Statement<'a>> {
        let (key, alphabets) = (point(key)?, &ALPHABETS[..]);
        Some(digits::Statement { key, sent, ranges: &RANGES, alphabets, signers, context: CONTEXT })
    }
    let (Encrypted(_, key, sent, coins), signer) = (encrypted::<G1Projective>(), digits::sign(&ALPHABETS).unwrap());
    let proof = statement(&key, &sent, &[&signer]).unwrap().prove(&VALUES, &coins).unwrap();
    [
        case(&[&signer], |x| digits::check_signer(&x[0], &ALPHABETS)),
        case(&[&proof, &sent, &key, &signer], |x| statement(&x[2], &x[1], &[&x[3]])?.verify(&x[0])),
    ]
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let steps = steps::<RistrettoPoint>().into_iter().chain(steps::<G1Projective>());
    steps.chain([bulletproof()]).chain(signed_digits()).collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [which, edits @ ..] = data else { return };
    let (honest, verify) = &CASES[usize::from(*which) % CASES.len()];
    let sent = edits::edited(honest, edits);
    assert_eq!(verify(&sent).is_some(), sent == *honest, "accepted, against unchanged");
});
