//! Reads torch.profiler (Kineto) traces, NPKit dumps and PaddlePaddle workerlogs, puts their ranks
//! on one timeline, and writes files that Perfetto shows whole.
//!
//! ```
//! use tracebraid::{Format, Options, Timeline};
//!
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path().join("job.pftrace");
//! let timeline = Timeline::load(["examples/kineto"], &Options::default())?;
//! assert_eq!(timeline.sources().len(), 2);
//! let written = timeline.write(output, Format::Pftrace)?;
//! assert_eq!(written.steps, 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Work runs on the current rayon thread pool. The analyses are commands: their results are the
//! JSON that the repository's `schemas` folder describes.

mod analysis;
mod api;
mod cli;
mod error;
#[cfg(fuzzing)]
pub mod fuzz;
mod input;
mod limits;
mod model;
mod output;
mod pipeline;
mod render;
#[cfg(test)]
mod testing;
mod transform;

pub use api::{Event, Options, Recording, Source, Timeline};
pub use cli::run_cli;
pub use error::Error;
pub use output::Format;
pub use pipeline::{Align, Written};
