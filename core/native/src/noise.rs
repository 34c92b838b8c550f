//! Discrete Laplace noise, by the `prio` crate's exact sampler (Canonne, Kamath and Steinke).

use prio::dp::Rational;
use prio::dp::distributions::DiscreteLaplace;
use prio::vdaf::xof::{Xof, XofTurboShake128};
use pyo3::prelude::*;
use rand::distr::Distribution;

use crate::or_error;

/// `count` draws for each scale, which is a numerator and a denominator. They are as secret as the seed.
#[pyfunction]
pub fn laplace(py: Python<'_>, seed: [u8; 32], scales: Vec<(u128, u128)>, count: usize) -> PyResult<Vec<Vec<i128>>> {
    let mut stream = XofTurboShake128::seed_stream(&seed, &[b"cipherpool/1/noise"], &[]);
    let draws = |(numerator, denominator)| {
        let sampler = DiscreteLaplace::new(Rational::from_unsigned::<u128>(numerator, denominator).ok()?).ok()?;
        (0..count).map(|_| sampler.sample(&mut stream).try_into().ok()).collect()
    };
    or_error(py.detach(|| scales.into_iter().map(draws).collect()), "a scale is zero, or too large")
}
