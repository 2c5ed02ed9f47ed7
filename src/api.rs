//! The library's face. Everything here is promised, so the model stays behind accessors.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::model::{self, Slice, Trace};
use crate::output::Format;
use crate::pipeline::{Align, Job, Settings, Written};
use crate::render::notices;

/// How to read and cut the inputs. The default keeps everything, at its recorded time.
///
/// ```
/// use tracebraid::{Options, Timeline};
///
/// let options = Options::default().ranks([1..=1]).strict(true);
/// let timeline = Timeline::load(["examples/kineto"], &options)?;
/// assert_eq!(timeline.sources().map(|source| source.rank()).collect::<Vec<_>>(), [Some(1)]);
/// # Ok::<(), tracebraid::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options(Settings);

impl Options {
    /// Keeps only these ranks.
    #[must_use]
    pub fn ranks(mut self, ranks: impl IntoIterator<Item = RangeInclusive<u64>>) -> Self {
        self.0.ranks = Some(ranks.into_iter().collect());
        self
    }

    /// Keeps only the steps with these numbers, with the GPU work that they launched.
    #[must_use]
    pub fn steps(mut self, steps: impl IntoIterator<Item = RangeInclusive<u64>>) -> Self {
        self.0.cut.steps = Some(steps.into_iter().collect());
        self
    }

    /// Brings the sources' clocks together.
    #[must_use]
    pub fn align(mut self, how: Align) -> Self {
        self.0.align = Some(how);
        self
    }

    /// Makes any repair or loss an error.
    #[must_use]
    pub fn strict(mut self, strict: bool) -> Self {
        self.0.strict = strict;
        self
    }

    /// Makes a source that cannot be read a warning.
    #[must_use]
    pub fn keep_going(mut self, keep_going: bool) -> Self {
        self.0.keep_going = keep_going;
        self
    }
}

/// Sources that have been read and placed in time. Past a memory budget they wait in a temporary
/// file. See the crate's first page for an example.
#[derive(Debug)]
pub struct Timeline(Job);

impl Timeline {
    /// Reads files, folders and globs, in any mix of the supported formats.
    ///
    /// # Errors
    ///
    /// If a source cannot be read, or if there is none.
    pub fn load(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &Options,
    ) -> Result<Self, Error> {
        let inputs: Vec<PathBuf> =
            inputs.into_iter().map(|input| input.as_ref().to_owned()).collect();
        Job::load(&inputs, &options.0).map(Self)
    }

    /// The sources, in the order of their ranks.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = Source<'_>> {
        self.0.sources.iter().map(|summary| Source(&summary.source))
    }

    /// What was repaired, lost or found odd, in sentences for people.
    pub fn warnings(&self) -> Vec<String> {
        notices::about_job(&self.0)
            .into_iter()
            .filter(|notice| notice.is_warning)
            .map(|notice| notice.text)
            .collect()
    }

    /// Writes all sources to one file, which appears whole or not at all. A name that ends in
    /// `.gz` or `.zst` is compressed.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, or is one of the inputs.
    pub fn write(mut self, path: impl AsRef<Path>, format: Format) -> Result<Written, Error> {
        self.0.write(path.as_ref(), format)
    }

    /// Runs `f` on each source's events, in parallel, and returns the results in the sources' order.
    ///
    /// ```
    /// let timeline = tracebraid::Timeline::load(["examples/paddle"], &Default::default())?;
    /// let forward_jobs = timeline.map(|recording| {
    ///     recording.events().filter(|event| event.category() == "forward").count()
    /// })?;
    /// assert_eq!(forward_jobs, [24; 4]);
    /// # Ok::<(), tracebraid::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a source cannot be read back from the temporary file.
    pub fn map<T: Send>(mut self, f: impl Fn(Recording) -> T + Sync) -> Result<Vec<T>, Error> {
        self.0.map(|trace| Ok(f(Recording(trace))))
    }
}

/// One rank's recording: where it came from, and whose it is.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a>(&'a model::Source);

impl<'a> Source<'a> {
    /// The file, or for a dump the folder.
    pub fn path(self) -> &'a Path {
        &self.0.path
    }

    /// `None` for a helper process, such as vLLM's front end.
    pub fn rank(self) -> Option<u32> {
        self.0.rank
    }

    /// The machine, if the trace or its path tells it.
    pub fn host(self) -> Option<&'a str> {
        self.0.host.as_deref()
    }

    /// The nanoseconds that were added to the recorded times.
    pub fn offset_ns(self) -> i64 {
        self.0.offset.get()
    }
}

/// One source's events, as [`Timeline::map`] shows them.
#[derive(Clone, Copy, Debug)]
pub struct Recording<'a>(&'a Trace);

impl<'a> Recording<'a> {
    /// Whose events these are.
    pub fn source(self) -> Source<'a> {
        Source(&self.0.source)
    }

    /// Slices, instants and counter samples: track by track, and on each by start.
    pub fn events(self) -> impl Iterator<Item = Event<'a>> {
        self.0.slices().map(move |slice| Event { trace: self.0, slice })
    }
}

/// A slice, an instant or a counter sample.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    trace: &'a Trace,
    slice: &'a Slice,
}

impl<'a> Event<'a> {
    /// The name, with escapes decoded.
    pub fn name(self) -> &'a str {
        self.trace.name(self.slice)
    }

    /// The category as it was recorded; empty if there is none.
    pub fn category(self) -> &'a str {
        &self.trace.strings[self.slice.category]
    }

    /// With the file's time base and the source's offset, so usually since the Unix epoch.
    pub fn start_ns(self) -> i64 {
        self.slice.start.get()
    }

    /// 0 for an instant or a sample.
    pub fn length_ns(self) -> i64 {
        self.slice.length.get()
    }

    /// Whether it is a kernel, a copy or a memset.
    pub fn is_gpu_work(self) -> bool {
        self.slice.kind.is_gpu_work()
    }

    /// The args, as the text of a JSON object.
    pub fn args_json(self) -> Cow<'a, str> {
        if self.slice.args.is_empty() {
            "{}".into()
        } else {
            String::from_utf8_lossy(&self.trace.args[self.slice.args])
        }
    }
}
