//! Sources that are loaded to be written once.

use std::path::Path;

use super::{Dataset, Options, Recording, Source};
use crate::dataset;
use crate::error::Error;
use crate::output::{Format, WriteSettings, Written, write_timeline};

/// Sources that have been read and placed in time. Past a memory budget they wait in a temporary
/// file. It answers one call; a [`Dataset`] can be asked many times.
#[derive(Debug)]
pub struct Timeline(dataset::Dataset);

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
        Ok(Self(Dataset::load(inputs, options)?.0))
    }

    /// The sources, in the order of their ranks.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = Source<'_>> {
        self.0.by_rank().into_iter().map(|index| Source(&self.0.sources[index].source))
    }

    /// What was repaired, lost or found odd, in sentences for people.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.0.notices().into_iter().filter(|notice| notice.is_warning);
        warnings.map(|notice| notice.text).collect()
    }

    /// Writes all sources to one file, which appears whole or not at all. A name that ends in
    /// `.gz` or `.zst` is compressed.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, is one of the inputs, or is a profiler's own file.
    pub fn write(self, path: impl AsRef<Path>, format: Format) -> Result<Written, Error> {
        let settings = WriteSettings { format, ..WriteSettings::default() };
        Ok(write_timeline(self.0, path.as_ref(), &settings)?.written)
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
    pub fn map<T: Send>(self, f: impl Fn(Recording) -> T + Sync) -> Result<Vec<T>, Error> {
        let order = self.0.by_rank();
        let mut results: Vec<Option<T>> = Dataset(self.0).map(f)?.into_iter().map(Some).collect();
        Ok(order.into_iter().filter_map(|index| results[index].take()).collect())
    }
}
