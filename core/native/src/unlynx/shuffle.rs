//! Terelius and Wikström's proof that one list of rows of ciphertexts is another, re-encrypted and in a secret order.
//!
//! The prover commits to its permutation. For random weights u, it then shows that the committed matrix has rows that
//! add up to one, that it keeps the product of the u, and that it takes the weighted sum of the input to that of the
//! output. A chain of commitments carries the product.

use ff::Field;

use super::curve::{
    Curve, Reader, SCALAR, ciphertexts, dot, entropy, every, random, randoms, write_points, write_scalars,
};
use super::elgamal::Key;
use super::sigma::Said;

/// The bytes of a shuffle: the rows, and then the proof.
pub fn size<G: Curve>(rows: usize, width: usize) -> usize {
    (2 * width * rows + 3 * rows + 3 + 2 * width) * G::BYTES + (2 * rows + 3 + width) * SCALAR
}

/// Sorts by 192 random bits for each place.
fn permutation(rows: usize) -> Vec<usize> {
    let (keys, mut order) = (entropy(24 * rows), (0..rows).collect::<Vec<_>>());
    order.sort_unstable_by_key(|at| &keys[24 * at..24 * at + 24]);
    order
}

fn statement<G: Curve>(key: &Key<G>, width: usize, lists: [&[u8]; 3], context: &[u8]) -> Said {
    Said::new("shuffle", context, &lists).and(&write_points(&[key.point])).and(&(width as u64).to_be_bytes())
}

fn rows_of<G: Curve>(points: &[G], width: usize) -> Option<usize> {
    (width > 0 && points.len().is_multiple_of(2 * width)).then(|| points.len() / (2 * width))
}

pub fn shuffle<G: Curve>(key: &Key<G>, given: &[u8], width: usize, context: &[u8]) -> Option<Vec<u8>> {
    let input = ciphertexts::<G>(given)?;
    let rows = rows_of(&input, width)?;
    let (order, coins, r) = (permutation(rows), randoms(rows * width), randoms::<G::Scalar>(rows));
    let (start, h) = (G::independent(0), (1..=rows).map(G::independent).collect::<Vec<_>>());
    let mut output = Vec::with_capacity(input.len());
    let mut commitments = vec![G::identity(); rows];
    for (place, &from) in order.iter().enumerate() {
        for (old, coin) in input[2 * width * from..].chunks(2).zip(&coins[width * place..width * (place + 1)]) {
            let [first, second] = key.encrypt(old[1], coin);
            output.extend([first + old[0], second]);
        }
        commitments[from] = key.base_times(&r[from]) + h[place];
    }
    drop(input);
    let (written, committed) = (write_points(&output), write_points(&commitments));
    let said = statement(key, width, [given, &written, &committed], context);
    let u = said.weights::<G::Scalar>(rows);
    let moved: Vec<_> = order.iter().map(|&from| u[from]).collect();

    // Each link of the chain is blinding times G plus product times H, so that both bases are fixed.
    let [links, link_nonces, moved_nonces] = [(); 3].map(|()| randoms::<G::Scalar>(rows));
    let (table, mut blinding, mut product) = (start.table(), G::Scalar::ZERO, G::Scalar::ONE);
    let pedersen = |blinding, value| key.base_times(&blinding) + G::times(&table, &value);
    let (mut chain, mut announced) = (Vec::new(), Vec::new());
    for at in 0..rows {
        announced.push(pedersen(link_nonces[at] + moved_nonces[at] * blinding, moved_nonces[at] * product));
        (blinding, product) = (links[at] + moved[at] * blinding, moved[at] * product);
        chain.push(pedersen(blinding, product));
    }
    let nonces = randoms::<G::Scalar>(3 + width);
    announced.extend(nonces[..3].iter().map(|nonce| key.base_times(nonce)));
    announced[rows + 2] += G::secret_sum(&moved_nonces, &h);
    for (column, nonce) in nonces[3..].iter().enumerate() {
        for (half, zero) in key.encrypt(G::identity(), nonce).into_iter().enumerate() {
            announced.push(G::secret_sum(&moved_nonces, &every(&output, 2 * column + half, 2 * width)) - zero);
        }
    }
    let points = [write_points(&chain), write_points(&announced)].concat();
    let c = said.and(&points).challenge::<G::Scalar>();

    let mut secrets = vec![r.iter().sum(), blinding, dot(&r, &u)];
    secrets.extend((0..width).map(|column| dot(&every(&coins, column, width), &moved)));
    let pairs = nonces.iter().chain(&link_nonces).chain(&moved_nonces).zip(secrets.iter().chain(&links).chain(&moved));
    let responses: Vec<_> = pairs.map(|(nonce, secret)| *nonce + c * secret).collect();
    Some([written, committed, points, write_scalars(&responses)].concat())
}

pub fn check<'a, G: Curve>(
    key: &Key<G>,
    given: &[u8],
    width: usize,
    made: &'a [u8],
    context: &[u8],
) -> Option<&'a [u8]> {
    let input = ciphertexts::<G>(given)?;
    let rows = rows_of(&input, width)?;
    let mut reader = Reader(made);
    let (written, committed) = (reader.bytes(given.len())?, reader.bytes(rows * G::BYTES)?);
    let points = reader.bytes((2 * rows + 3 + 2 * width) * G::BYTES)?;
    let (s, links, moved) = (reader.scalars::<G::Scalar>(3 + width)?, reader.scalars(rows)?, reader.scalars(rows)?);
    reader.end()?;
    let said = statement(key, width, [given, written, committed], context);
    let (u, c) = (said.weights::<G::Scalar>(rows), said.and(points).challenge::<G::Scalar>());

    let (output, commitments) = (ciphertexts::<G>(written)?, Reader(committed).points::<G>(rows)?);
    let (start, h, mut reader) =
        (G::independent(0), (1..=rows).map(G::independent).collect::<Vec<_>>(), Reader(points));
    let chain = [vec![start], reader.points(rows)?].concat();
    let (announced, t) = (reader.points::<G>(rows)?, reader.points::<G>(3 + 2 * width)?);

    let mut holds = key.base_times(&s[0]) == t[0] + (commitments.iter().sum::<G>() - h.iter().sum::<G>()) * c;
    holds &= key.base_times(&s[1]) == t[1] + (chain[rows] - start * u.iter().product::<G::Scalar>()) * c;
    holds &= key.base_times(&s[2]) + G::public_sum(&moved, &h) == t[2] + G::public_sum(&u, &commitments) * c;
    for at in 0..2 * width {
        let [old, new] =
            [(&u, &input), (&moved, &output)].map(|(x, list)| G::public_sum(x, &every(list, at, 2 * width)));
        holds &= new - key.encrypt(G::identity(), &s[3 + at / 2])[at % 2] == t[3 + at] + old * c;
    }
    // Every link at once: links[i] G + moved[i] chain[i] = announced[i] + c chain[i + 1].
    let weights = Said::new("links", &write_scalars(&[random::<G::Scalar>()]), &[]).weights::<G::Scalar>(rows);
    let mut factors = vec![G::Scalar::ZERO; rows + 1];
    for (at, weight) in weights.iter().enumerate() {
        factors[at] += *weight * moved[at];
        factors[at + 1] -= *weight * c;
    }
    holds &=
        key.base_times(&dot(&weights, &links)) + G::public_sum(&factors, &chain) == G::public_sum(&weights, &announced);
    holds.then_some(written)
}
