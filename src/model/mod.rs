//! The event IR that every adapter fills and every later stage reads.

mod args;
mod collective;
mod diagnostics;
mod interval;
pub mod json;
mod manifest;
mod nesting;
mod slice;
mod source;
mod step;
mod strings;
mod time;
mod time_text;
mod trace;
mod track;

pub use args::{ArgStore, Args};
pub use collective::{Collective, CollectiveKind, Group};
pub use diagnostics::{Diagnostic, Diagnostics, Position, Problem, Severity};
pub use interval::Interval;
pub use manifest::{FORMAT_VERSION, Manifest, STEP_CATEGORY, TrackIdentity};
pub use nesting::Nesting;
pub use slice::{Flow, Kind, Shape, Slice, SliceId, TRANSFER_PREFIX, transfer_stem};
pub use source::{InputFormat, RankOrigin, Source, Summary};
pub use step::{Phase, Step, StepWindow, step_at};
pub use strings::{Strings, Symbol, same_bytes};
pub use time::Nanos;
pub use time_text::Unit;
pub use trace::{GpuWork, Trace};
pub use track::{Device, Process, Track, TrackKind};
