//! Tells the caller how far the work is, and lets it stop the work.

use std::fmt;
use std::ops::ControlFlow;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, ErrorKind, Result};
use crate::input::{Item, Meter};

/// How far one stage of the work is. See [`Options::on_progress`](crate::Options::on_progress).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub stage: Stage,
    /// The inputs or sources that are finished.
    pub done: usize,
    /// How many there are.
    pub total: usize,
}

/// A stage of the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Inputs are parsed.
    Reading,
    /// Sources are analysed or written.
    Processing,
}

type Callback = dyn Fn(Progress) -> ControlFlow<()> + Send + Sync;

/// The caller's callback, if there is one. It must not cost the options their unwind safety.
#[derive(Clone, Default)]
pub struct Observer {
    callback: Option<Arc<AssertUnwindSafe<Box<Callback>>>>,
    /// At each read it is told the size of all inputs, the file, and the bytes that came.
    pub on_reading: Option<fn(u64, &Path, usize)>,
}

/// Counts one stage, from any thread.
pub struct Counter<'a> {
    observer: &'a Observer,
    stage: Stage,
    done: AtomicUsize,
    total: usize,
}

impl Observer {
    pub fn new(callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self { callback: Some(Arc::new(AssertUnwindSafe(Box::new(callback)))), on_reading: None }
    }

    pub fn meter(&self, items: &mut [Item]) {
        let Some(on_reading) = self.on_reading else { return };
        let total: u64 = items.iter().map(Item::size).sum();
        let meter: Meter = Arc::new(move |path, bytes| on_reading(total, path, bytes));
        for item in items {
            item.attach(&meter);
        }
    }

    pub fn begin(&self, stage: Stage, total: usize) -> Result<Counter<'_>> {
        self.report(Progress { stage, done: 0, total })?;
        Ok(Counter { observer: self, stage, done: AtomicUsize::new(0), total })
    }

    fn report(&self, progress: Progress) -> Result<()> {
        match &self.callback {
            Some(callback) if (callback.0)(progress).is_break() => {
                Err(Error::of_kind(ErrorKind::Cancelled, "the work was cancelled"))
            }
            _ => Ok(()),
        }
    }
}

impl Counter<'_> {
    pub fn advance(&self) -> Result<()> {
        let done = self.done.fetch_add(1, Ordering::Relaxed) + 1;
        self.observer.report(Progress { stage: self.stage, done, total: self.total })
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Observer")
    }
}
