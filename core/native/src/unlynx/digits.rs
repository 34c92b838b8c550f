//! Ranges and small sets on BLS12-381, by Boneh-Boyen signatures on digits (section 4.4 and Algorithm 2, corrected).
//!
//! A signer with key x publishes y = xH in G2, and A = G / (x + σ) for each member σ of an alphabet. To show that it
//! has such a σ, the prover sends V = vA and W = xV, which it gets as vG − σV, and proves that it knows that v and σ.
//! What is left is e(V, y) = e(W, H), which holds for all digits at once if it does for a random sum of them.
//! So there is one pairing for each key, where the printed equations take three for each digit.

use blstrs::{Bls12, G1Affine, G1Projective, G2Affine, G2Prepared, Scalar};
use ff::Field;
use group::Group;
use pairing::{MillerLoopResult, MultiMillerLoop};
use subtle::{ConditionallySelectable, ConstantTimeEq};

use super::curve::{Curve, Reader, SCALAR, points, random, randoms, signed, write_points, write_scalars};
use super::range::{self, Range, Side};
use super::sigma::Said;

type G = G1Projective;

/// u. A range with no more values than this is a set of its own, and takes one digit.
const BASE: i128 = 16;

pub type Alphabet = Vec<i128>;

/// A value, or one side of a range, as digits of an alphabet.
struct Claim {
    side: Side,
    alphabet: usize,
    digits: usize,
}

/// `alphabets` are those that the signers have. The first is the digits, and each other is a set.
fn claims(ranges: &[Range], alphabets: &[Alphabet]) -> Option<Vec<Claim>> {
    let mut found = Vec::new();
    for (entry, range) in ranges.iter().enumerate() {
        let ends = |set: &Alphabet| (set.iter().min(), set.iter().max()) == (Some(&range.0), Some(&range.1));
        if let Some(at) = alphabets.iter().skip(1).position(ends) {
            found.push(Claim { side: Side { entry, sign: 1, origin: 0 }, alphabet: at + 1, digits: 1 });
            continue;
        }
        let digits = range::bits(*range)?.div_ceil(BASE.ilog2());
        let sides = Side::of(entry, *range, digits * BASE.ilog2());
        found.extend(sides.map(|side| Claim { side, alphabet: 0, digits: digits as usize }));
    }
    Some(found)
}

pub fn with_digits(sets: &[Alphabet]) -> Vec<Alphabet> {
    [&[(0..BASE).collect()], sets].concat()
}

pub fn size(ranges: &[Range], alphabets: &[Alphabet], signers: usize) -> Option<usize> {
    let digit = SCALAR + signers * (3 * G::BYTES + SCALAR);
    Some(claims(ranges, alphabets)?.iter().map(|claim| 2 * G::BYTES + SCALAR + claim.digits * digit).sum())
}

/// The keys are forgotten: nothing else is ever signed with them.
pub fn sign(alphabets: &[Alphabet]) -> Option<Vec<u8>> {
    let mut written = Vec::new();
    for alphabet in alphabets {
        let x = random::<Scalar>();
        let sign = |member: &i128| Some(G::generator() * (x + signed::<Scalar>(*member)).invert().into_option()?);
        written.extend(write_points(&[blstrs::G2Projective::generator() * x]));
        written.extend(write_points(&alphabet.iter().map(sign).collect::<Option<Vec<_>>>()?));
    }
    Some(written)
}

/// Whether the product of e(point, key) over the pairs is e(`sum`, H).
fn pairs_to(pairs: &[(G, G2Affine)], sum: G) -> bool {
    let last = (-sum, blstrs::G2Projective::generator().into());
    let prepare = |(point, key): &(G, G2Affine)| (G1Affine::from(point), G2Prepared::from(*key));
    let prepared: Vec<_> = pairs.iter().chain([&last]).map(prepare).collect();
    let terms: Vec<_> = prepared.iter().map(|(point, key)| (point, key)).collect();
    Bls12::multi_miller_loop(&terms).final_exponentiation().is_identity().into()
}

/// For each alphabet, a key and its signatures. They are parsed only for the prover.
fn read<'a>(published: &'a [u8], alphabets: &[Alphabet]) -> Option<Vec<(G2Affine, &'a [u8])>> {
    let mut reader = Reader(published);
    let each = |alphabet: &Alphabet| Some((reader.points(1)?.pop()?, reader.bytes(alphabet.len() * G::BYTES)?));
    alphabets.iter().map(each).collect::<Option<_>>().filter(|_| reader.end().is_some())
}

/// Each signature A, with xA.
fn signatures(written: &[u8], alphabet: &Alphabet) -> Option<Vec<[G; 2]>> {
    let both = |(a, member): (G, &i128)| [a, G::generator() - a * signed::<Scalar>(*member)];
    Some(points::<G>(written, alphabet.len())?.into_iter().zip(alphabet).map(both).collect())
}

/// A prover checks all the signatures first. If it failed only on a bad one that it needed, that would show its digit.
pub fn check_signer(published: &[u8], alphabets: &[Alphabet]) -> Option<()> {
    let (mut pairs, mut sum) = (Vec::new(), G::identity());
    for ((key, written), alphabet) in read(published, alphabets)?.into_iter().zip(alphabets) {
        let (signed, weights) = (signatures(written, alphabet)?, randoms(alphabet.len()));
        let [a, xa] = [0, 1].map(|at| G::public_sum(&weights, &signed.iter().map(|x| x[at]).collect::<Vec<_>>()));
        pairs.push((a, key));
        sum += xa;
    }
    pairs_to(&pairs, sum).then_some(())
}

pub struct Statement<'a> {
    pub key: G,
    pub sent: &'a [u8],
    pub ranges: &'a [Range],
    pub alphabets: &'a [Alphabet],
    pub signers: &'a [&'a [u8]],
    pub context: &'a [u8],
}

impl Statement<'_> {
    /// One challenge for all signers, over the whole statement and every commitment.
    fn challenge(&self, commitments: &[u8]) -> Scalar {
        let stated: [&[u8]; 3] = [&self.key.to_compressed(), self.sent, &range::write(self.ranges)];
        let said = self.signers.iter().fold(Said::new("digits", self.context, &stated), |said, x| said.and(x));
        let members = |alphabet: &Alphabet| alphabet.iter().flat_map(|x| x.to_be_bytes()).collect::<Vec<_>>();
        self.alphabets.iter().fold(said, |said, x| said.and(&members(x))).and(commitments).challenge()
    }

    /// For each claim, the points are V, W and a for each digit and signer, and then D for each half of the
    /// ciphertext. The scalars are z for each digit and then for each of its v, and last for r.
    pub fn prove(&self, values: &[i128], coins: &[Scalar]) -> Option<Vec<u8>> {
        let parse = |published: &&[u8]| -> Option<Vec<_>> {
            read(published, self.alphabets)?.iter().zip(self.alphabets).map(|(x, own)| signatures(x.1, own)).collect()
        };
        let signers: Vec<_> = self.signers.iter().map(parse).collect::<Option<_>>()?;
        let (mut commitments, mut secrets) = (Vec::new(), Vec::new());
        for Claim { side, alphabet, digits } in claims(self.ranges, self.alphabets)? {
            let (value, mut folded, mut power) = (side.value(values), Scalar::ZERO, Scalar::ONE);
            for place in 0..digits {
                let digit = if alphabet > 0 { value } else { (value >> (BASE.ilog2() as usize * place)) & (BASE - 1) };
                let s = random::<Scalar>();
                secrets.push((s, signed::<Scalar>(digit)));
                for signer in &signers {
                    let mut chosen = signer[alphabet][0];
                    for (signature, member) in signer[alphabet].iter().zip(&self.alphabets[alphabet]) {
                        chosen =
                            [0, 1].map(|at| G::conditional_select(&chosen[at], &signature[at], digit.ct_eq(member)));
                    }
                    let (v, t) = (random::<Scalar>(), random::<Scalar>());
                    let [blinded, keyed] = chosen.map(|point| point * v);
                    commitments.extend([blinded, keyed, G::generator() * t - blinded * s]);
                    secrets.push((t, v));
                }
                (folded, power) = (folded + power * s, power * signed::<Scalar>(BASE));
            }
            let m = random::<Scalar>();
            commitments.extend([G::generator() * m, G::generator() * folded + self.key * m]);
            secrets.push((m, side.coin(coins)));
        }
        let written = write_points(&commitments);
        let c = self.challenge(&written);
        let responses: Vec<_> = secrets.iter().map(|(nonce, secret)| nonce + c * secret).collect();
        Some([written, write_scalars(&responses)].concat())
    }

    pub fn verify(&self, proof: &[u8]) -> Option<()> {
        let (claims, signers) = (claims(self.ranges, self.alphabets)?, self.signers.len());
        let (digits, mut reader) = (claims.iter().map(|claim| claim.digits).sum::<usize>(), Reader(proof));
        let count = 3 * digits * signers + 2 * claims.len();
        let written = reader.bytes(count * G::BYTES)?;
        let mut z = reader.scalars::<Scalar>(digits * (signers + 1) + claims.len())?.into_iter();
        reader.end().filter(|()| signers > 0)?;
        let (c, ciphertexts) = (self.challenge(written), points::<G>(self.sent, 2 * self.ranges.len())?);
        let commitments = points::<G>(written, count)?;

        // Every equation, times a random weight, goes into one sum that must vanish.
        let (mut next, mut weights) = (commitments.into_iter(), randoms::<Scalar>(count).into_iter());
        let (mut terms, mut of_base, mut of_key) = (Vec::new(), Scalar::ZERO, Scalar::ZERO);
        let (mut by_key, mut keyed_terms) = (vec![Vec::new(); signers * self.alphabets.len()], Vec::new());
        for Claim { side, alphabet, digits } in claims {
            let (mut folded, mut power) = (Scalar::ZERO, Scalar::ONE);
            for _ in 0..digits {
                let z_digit = z.next()?;
                for signer in 0..signers {
                    // With v = 0, every equation holds for any digit.
                    let blinded = next.next().filter(|point| !bool::from(point.is_identity()))?;
                    let (keyed, a, weight, other) = (next.next()?, next.next()?, weights.next()?, weights.next()?);
                    terms.extend([(weight, a), (weight * c, keyed), (weight * z_digit, blinded)]);
                    of_base -= weight * z.next()?;
                    by_key[signer * self.alphabets.len() + alphabet].push((other, blinded));
                    keyed_terms.push((other, keyed));
                }
                (folded, power) = (folded + power * z_digit, power * signed::<Scalar>(BASE));
            }
            let (first, second, z_coin) = (weights.next()?, weights.next()?, z.next()?);
            let (halves, c) = (&ciphertexts[2 * side.entry..], c * signed::<Scalar>(side.sign));
            terms.extend([
                (first, next.next()?),
                (first * c, halves[0]),
                (second, next.next()?),
                (second * c, halves[1]),
            ]);
            of_base -= first * z_coin + second * (folded + c * signed::<Scalar>(side.origin));
            of_key -= second * z_coin;
        }
        terms.extend([(of_base, G::generator()), (of_key, self.key)]);

        let sum = |terms: Vec<(Scalar, G)>| {
            let (scalars, points): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
            G::public_sum(&scalars, &points)
        };
        let keys: Vec<_> = self.signers.iter().map(|x| read(x, self.alphabets)).collect::<Option<_>>()?;
        let used = by_key.into_iter().zip(keys.concat()).filter(|(terms, _)| !terms.is_empty());
        let pairs: Vec<_> = used.map(|(terms, (key, _))| (sum(terms), key)).collect();
        (bool::from(sum(terms).is_identity()) && pairs_to(&pairs, sum(keyed_terms))).then_some(())
    }
}
