//! The protocols whose inner loops are too hot, or too delicate, for Python.

use pyo3::prelude::*;

mod prio;
mod schnorr;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<prio::Prio>()?;
    module.add_class::<schnorr::SchnorrKey>()?;
    module.add_function(wrap_pyfunction!(schnorr::schnorr_verify, module)?)
}
