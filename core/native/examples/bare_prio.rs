//! The peer of the Prio benchmark: the `prio` and `hpke` crates alone, with no network and no storage.
//!
//! `bare_prio REPORTS THREADS` shards, seals, opens, verifies and sums histogram(100) reports for two
//! aggregators, and prints the seconds that it took.

use std::error::Error;
use std::time::Instant;

use hpke::aead::AesGcm256;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as Kem;
use hpke::{Kem as _, OpModeR, OpModeS, single_shot_open, single_shot_seal};
use prio::codec::{Encode, ParameterizedDecode};
use prio::vdaf::prio3::{Prio3Histogram, optimal_chunk_length};
use prio::vdaf::{Aggregatable, Aggregator, Client, Collector, VerifyTransition};

const BINS: usize = 100;

fn run(reports: usize) -> Result<(), Box<dyn Error + Send + Sync>> {
    let vdaf = Prio3Histogram::new_histogram(2, BINS, optimal_chunk_length(BINS))?;
    let keys = [Kem::gen_keypair(), Kem::gen_keypair()];
    let mut sums = [vdaf.aggregate_init(&()), vdaf.aggregate_init(&())];
    for number in 0..reports {
        let nonce = (number as u128).to_le_bytes();
        let (public, inputs) = vdaf.shard(b"", &(number % BINS), &nonce)?;
        let (mut states, mut shares) = (vec![], vec![]);
        for (index, (input, (secret, key))) in inputs.iter().zip(&keys).enumerate() {
            let plain = input.get_encoded()?;
            let (encapped, sealed) =
                single_shot_seal::<AesGcm256, HkdfSha256, Kem>(&OpModeS::Base, key, &nonce, &plain, b"")?;
            let opened = single_shot_open::<AesGcm256, HkdfSha256, Kem>(
                &OpModeR::Base,
                secret,
                &encapped,
                &nonce,
                &sealed,
                b"",
            )?;
            let input = ParameterizedDecode::get_decoded_with_param(&(&vdaf, index), &opened)?;
            let (state, share) = vdaf.verify_init(&[7; 32], b"", index, &(), &nonce, &public, &input)?;
            states.push(state);
            shares.push(share);
        }
        let verdict = vdaf.verifier_shares_to_message(b"", &(), shares)?;
        for (state, sum) in states.into_iter().zip(&mut sums) {
            if let VerifyTransition::Finish(output) = vdaf.verify_next(b"", state, verdict.clone())? {
                sum.accumulate(&output)?;
            }
        }
    }
    assert_eq!(vdaf.unshard(&(), sums, reports)?.iter().sum::<u128>(), reports as u128);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Vec<usize> = std::env::args().skip(1).map(|text| text.parse()).collect::<Result<_, _>>()?;
    let [reports, threads] = numbers[..] else { return Err("usage: bare_prio REPORTS THREADS".into()) };
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| run(reports / threads).expect("honest reports verify"));
        }
    });
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
