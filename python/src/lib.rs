//! `skipstone._native`, the Rust half of the Python package.
//!
//! It turns Python's arguments into the store's, decides when to release the GIL, and guards against
//! `fork`. It holds no logic of the store. Doc comments on classes and methods become docstrings, so
//! they speak Python.

// The classes and functions.
mod batch;
mod care;
mod db;
mod filters;
mod ingestion;
mod keyspace;
mod mapping;
mod reads;
mod scan;

// Arguments and results.
mod columns;
mod convert;
mod error;
mod options;

// Threads and processes.
mod fork;
mod gil_cell;
mod session;

use pyo3::prelude::*;

// `GilCell` and `fork` rest on the GIL.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        batch::{Batch, Transaction},
        care::{repair, restore, verify},
        db::{Db, open},
        filters::{Bloom, RangeFilter, Ribbon, ScalableBloom},
        ingestion::Ingestion,
        keyspace::Keyspace,
        reads::Snapshot,
        run_program,
        scan::Scan,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::fork::watch()?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}

/// Runs the program that the first argument names, and returns its exit status.
#[pyfunction]
fn run_program(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> PyResult<u8> {
    use std::process::ExitCode;
    type Main = fn(Vec<std::ffi::OsString>) -> ExitCode;
    let main: Option<Main> = match arguments.first().and_then(|name| name.to_str()) {
        #[cfg(feature = "programs")]
        Some("skipstone") => Some(skipstone_tools::cli::main),
        #[cfg(feature = "programs")]
        Some("sstdump") => Some(skipstone_tools::sstdump::main),
        _ => None,
    };
    let main = main.ok_or_else(|| error::invalid("this build has no such program"))?;
    let status = py.detach(|| main(arguments));
    // An `ExitCode` can only be compared.
    Ok((0..u8::MAX).find(|&number| ExitCode::from(number) == status).unwrap_or(u8::MAX))
}
