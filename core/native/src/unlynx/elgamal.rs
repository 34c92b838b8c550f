//! ElGamal (section 3.2), and each step that an aggregator takes with a secret, with its proof.
//!
//! A step's output is its points and then its proof. Its check gives the points back.

use ff::Field;
use group::Group;

use super::curve::{Curve, Reader, ciphertexts, dot, every, point, random, randoms, write_points};
use super::sigma::{self, Equation, Said};

pub struct Key<G: Curve> {
    pub point: G,
    base: G::Table,
    own: G::Table,
}

impl<G: Curve> Key<G> {
    /// Under the identity, a ciphertext would be its plaintext.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let point = point::<G>(bytes).filter(|point| !bool::from(point.is_identity()))?;
        Some(Self { point, base: G::generator().table(), own: point.table() })
    }

    pub fn base_times(&self, scalar: &G::Scalar) -> G {
        G::times(&self.base, scalar)
    }

    pub fn encrypt(&self, message: G, coin: &G::Scalar) -> [G; 2] {
        [self.base_times(coin), message + G::times(&self.own, coin)]
    }
}

fn possession<G: Curve>(public: G) -> [Equation<G>; 1] {
    [(public, vec![(0, G::generator())])]
}

/// A public key with a proof of possession. Without that, the last to speak could choose the collective key.
pub fn publish<G: Curve>(secret: G::Scalar, context: &[u8]) -> Vec<u8> {
    let public = G::generator() * secret;
    [write_points(&[public]), sigma::prove(Said::new("key", context, &[]), &possession(public), &[secret])].concat()
}

pub fn check_key<'a, G: Curve>(published: &'a [u8], context: &[u8]) -> Option<&'a [u8]> {
    let mut reader = Reader(published);
    let public = reader.bytes(G::BYTES)?;
    let key = point::<G>(public).filter(|point| !bool::from(point.is_identity()))?;
    sigma::verify(Said::new("key", context, &[]), &possession(key), 1, reader).map(|()| public)
}

/// A statement, the weights that follow from it, and the one equation that they fold it into.
type Folded<G> = (Said, Vec<<G as Group>::Scalar>, [Equation<G>; 1]);

fn knowledge<G: Curve>(sent: &[u8], context: &[u8]) -> Option<Folded<G>> {
    let (said, firsts) = (Said::new("coins", context, &[sent]), every(&ciphertexts::<G>(sent)?, 0, 2));
    let weights = said.weights(firsts.len());
    let folded = possession(G::public_sum(&weights, &firsts));
    Some((said, weights, folded))
}

/// That the sender knows every r, and so has copied no ciphertext, nor made one from another's.
pub fn prove_coins<G: Curve>(sent: &[u8], coins: &[G::Scalar], context: &[u8]) -> Option<Vec<u8>> {
    let (said, weights, equations) = knowledge::<G>(sent, context)?;
    Some(sigma::prove(said, &equations, &[dot(&weights, coins)]))
}

pub fn check_coins<G: Curve>(sent: &[u8], proof: &[u8], context: &[u8]) -> Option<()> {
    let (said, _, equations) = knowledge::<G>(sent, context)?;
    sigma::verify(said, &equations, 1, Reader(proof))
}

fn blinding<G: Curve>(said: &Said, input: &[G], output: &[G], apart: bool) -> Vec<Equation<G>> {
    if apart {
        return input.iter().zip(output).enumerate().map(|(at, (old, new))| (*new, vec![(at / 2, *old)])).collect();
    }
    let weights = said.weights(input.len());
    vec![(G::public_sum(&weights, output), vec![(0, G::public_sum(&weights, input))])]
}

/// Multiplies the ciphertexts by one fresh secret, or each by its own if `apart`.
///
/// The aggregators do so side by side, and their outputs are added. Each proves that it knows its factor, so none
/// can cancel another's, and one honest factor makes the sum uniform.
pub fn blind<G: Curve>(given: &[u8], apart: bool, context: &[u8]) -> Option<Vec<u8>> {
    let input = ciphertexts::<G>(given)?;
    let factors = randoms::<G::Scalar>(if apart { input.len() / 2 } else { 1 });
    let output: Vec<G> = input.iter().enumerate().map(|(at, old)| *old * factors[at / 2 % factors.len()]).collect();
    let written = write_points(&output);
    let said = Said::new("blind", context, &[given, &written, &[apart.into()]]);
    let equations = blinding(&said, &input, &output, apart);
    Some([written, sigma::prove(said, &equations, &factors)].concat())
}

pub fn check_blinded<'a, G: Curve>(given: &[u8], apart: bool, made: &'a [u8], context: &[u8]) -> Option<&'a [u8]> {
    let mut reader = Reader(made);
    let written = reader.bytes(given.len())?;
    let (input, output) = (ciphertexts::<G>(given)?, ciphertexts::<G>(written)?);
    let said = Said::new("blind", context, &[given, written, &[apart.into()]]);
    let equations = blinding(&said, &input, &output, apart);
    sigma::verify(said, &equations, if apart { input.len() / 2 } else { 1 }, reader).map(|()| written)
}

/// The secrets are the aggregator's key, and the weighted sum of its coins.
fn switching<G: Curve>(
    weights: &[G::Scalar],
    own: G,
    target: Option<G>,
    firsts: &[G],
    shares: &[G],
) -> Vec<Equation<G>> {
    let fold = |points: &[G]| G::public_sum(weights, points);
    let (mut equations, removed) = (possession(own).to_vec(), (0, -fold(firsts)));
    match target {
        None => equations.push((fold(shares), vec![removed])),
        Some(target) => equations.extend([
            (fold(&every(shares, 0, 2)), vec![(1, G::generator())]),
            (fold(&every(shares, 1, 2)), vec![removed, (1, target)]),
        ]),
    }
    equations
}

/// For each ciphertext, what takes this aggregator's key out of it: encrypted to `target`, or else in the open.
pub fn switch<G: Curve>(secret: G::Scalar, target: Option<Key<G>>, given: &[u8], context: &[u8]) -> Option<Vec<u8>> {
    let firsts = every(&ciphertexts::<G>(given)?, 0, 2);
    let (removals, coins) = (firsts.iter().map(|first| -(*first * secret)), randoms(firsts.len()));
    let shares: Vec<G> = match &target {
        None => removals.collect(),
        Some(key) => removals.zip(&coins).flat_map(|(removal, coin)| key.encrypt(removal, coin)).collect(),
    };
    let (written, own, target) = (write_points(&shares), G::generator() * secret, target.map(|key| key.point));
    let said =
        Said::new("switch", context, &[&write_points(&[own]), &write_points(target.as_slice()), given, &written]);
    let weights = said.weights(firsts.len());
    let secrets = &[secret, dot(&weights, &coins)][..1 + usize::from(target.is_some())];
    Some([written, sigma::prove(said, &switching(&weights, own, target, &firsts, &shares), secrets)].concat())
}

pub fn check_switched<'a, G: Curve>(
    own: &[u8],
    target: Option<&[u8]>,
    given: &[u8],
    made: &'a [u8],
    context: &[u8],
) -> Option<&'a [u8]> {
    let (firsts, each) = (every(&ciphertexts::<G>(given)?, 0, 2), 1 + usize::from(target.is_some()));
    let mut reader = Reader(made);
    let written = reader.bytes(each * firsts.len() * G::BYTES)?;
    let shares = Reader(written).points(each * firsts.len())?;
    let said = Said::new("switch", context, &[own, target.unwrap_or_default(), given, written]);
    let target = target.map_or(Some(None), |bytes| point::<G>(bytes).map(Some))?;
    let equations = switching(&said.weights(firsts.len()), point(own)?, target, &firsts, &shares);
    sigma::verify(said, &equations, each, reader).map(|()| written)
}

/// The plaintext points, from the sum of every aggregator's shares, and the secret of their target if they have one.
pub fn open<G: Curve>(given: &[u8], shares: &[u8], secret: Option<G::Scalar>) -> Option<Vec<G>> {
    let seconds = every(&ciphertexts::<G>(given)?, 1, 2);
    let each = 1 + usize::from(secret.is_some());
    let shares = super::curve::points::<G>(shares, each * seconds.len())?;
    let removal = |share: &[G]| secret.map_or(share[0], |secret| share[1] - share[0] * secret);
    Some(seconds.iter().zip(shares.chunks(each)).map(|(second, share)| *second + removal(share)).collect())
}

pub fn new_secret<G: Curve>() -> G::Scalar {
    std::iter::repeat_with(random::<G::Scalar>).find(|secret| !secret.is_zero_vartime()).expect("it has no end")
}
