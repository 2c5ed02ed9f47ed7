//! Holds finished sources until their turn: in memory up to a budget, then in temporary files.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::model::{Slice, Strings, Trace};

/// A temporary file with no name. It goes with the last of its sources, so an output that uses
/// them up can take its place on the disk and in the page cache.
type SpillFile = Arc<Mutex<File>>;

/// A file is full at this size, or at a sixteenth of all that is spilled: their number stays small.
const SMALLEST_FULL_FILE: usize = 64 << 20;

#[derive(Debug)]
pub struct Store {
    budget: usize,
    held: AtomicUsize,
    spilled: AtomicUsize,
    /// Of args that went to files of their own as they were read.
    paged: AtomicUsize,
    /// The files that have room and that no thread is writing to.
    open_files: Mutex<Vec<SpillFile>>,
}

/// A source's events, waiting. A clone shares them.
#[derive(Clone, Debug)]
pub struct Parked {
    /// Without its slices, args, arrows and strings if they are spilled.
    trace: Arc<Trace>,
    weight: usize,
    spilled: Option<Arc<Spilled>>,
}

/// Where a source's sections lie.
#[derive(Debug)]
struct Spilled {
    file: SpillFile,
    start: u64,
    lengths: Vec<usize>,
}

impl Store {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            held: 0.into(),
            spilled: 0.into(),
            paged: 0.into(),
            open_files: Mutex::default(),
        }
    }

    /// Counts memory that something other than events takes for good.
    pub fn charge(&self, bytes: usize) {
        self.held.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn bytes_in_files(&self) -> usize {
        self.spilled.load(Ordering::Relaxed) + self.paged.load(Ordering::Relaxed)
    }

    pub fn park(&self, mut trace: Trace) -> Result<Parked> {
        trace.args.release();
        self.paged.fetch_add(trace.args.paged_bytes(), Ordering::Relaxed);
        let weight = trace.heap_bytes();
        let reserve = |held: usize| (held + weight <= self.budget).then_some(held + weight);
        let fits = self.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_ok();
        let mut spilled = None;
        if !fits && trace.slice_count() > 0 {
            spilled =
                Some(Arc::new(self.spill(&mut trace, weight).map_err(Error::of_temporary_file)?));
        }
        Ok(Parked { trace: Arc::new(trace), weight, spilled })
    }

    fn spill(&self, trace: &mut Trace, weight: usize) -> io::Result<Spilled> {
        let idle = lock(&self.open_files).pop();
        let file = match idle {
            Some(file) => file,
            None => Arc::new(Mutex::new(tempfile::tempfile()?)),
        };
        let (start, lengths) = write_sections(trace, &mut lock(&file))?;
        let full = SMALLEST_FULL_FILE.max(self.spilled.fetch_add(weight, Ordering::Relaxed) / 16);
        if start as usize + weight < full {
            lock(&self.open_files).push(file.clone());
        }
        Ok(Spilled { file, start, lengths })
    }
}

impl Parked {
    /// The memory that the events take once they are restored.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// The trace, if it is in memory and not shared yet.
    pub fn held_mut(&mut self) -> Option<&mut Trace> {
        if self.spilled.is_some() { None } else { Arc::get_mut(&mut self.trace) }
    }

    pub fn restore(mut self) -> Result<Arc<Trace>> {
        if let Some(spilled) = self.spilled {
            let mut file = lock(&spilled.file);
            file.seek(SeekFrom::Start(spilled.start)).map_err(Error::of_temporary_file)?;
            let trace = Arc::make_mut(&mut self.trace);
            read_sections(trace, &mut file, &spilled.lengths).map_err(Error::of_temporary_file)?;
        }
        Ok(self.trace)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_sections(trace: &mut Trace, file: &mut File) -> io::Result<(u64, Vec<usize>)> {
    let start = file.seek(SeekFrom::End(0))?;
    let mut lengths = Vec::new();
    let mut put = |bytes: &[u8]| {
        lengths.push(bytes.len());
        file.write_all(bytes)
    };
    put(&std::mem::take(&mut trace.args.bytes))?;
    put(bytemuck::cast_slice(&std::mem::take(&mut trace.launches)))?;
    put(bytemuck::cast_slice(&std::mem::take(&mut trace.flows)))?;
    let strings = std::mem::take(&mut trace.strings);
    put(bytemuck::cast_slice(&strings.table(str::len)))?;
    put(strings.iter().collect::<String>().as_bytes())?;
    for track in &mut trace.tracks {
        put(bytemuck::cast_slice(&std::mem::take(&mut track.slices)))?;
    }
    Ok((start, lengths))
}

fn read_sections(trace: &mut Trace, file: &mut File, lengths: &[usize]) -> io::Result<()> {
    trace.args.bytes = read_values(file, lengths[0])?;
    trace.launches = read_values(file, lengths[1])?;
    trace.flows = read_values(file, lengths[2])?;
    let string_lengths = read_values::<usize>(file, lengths[3])?;
    let text = read_values::<u8>(file, lengths[4])?;
    trace.strings = Strings::default();
    let mut start = 0;
    for length in string_lengths {
        trace.strings.intern_utf8(&text[start..start + length]);
        start += length;
    }
    // Slices hold enums, so their bytes are checked, a part at a time.
    const PART_BYTES: usize = 4096 * size_of::<Slice>();
    for (track, &length) in trace.tracks.iter_mut().zip(&lengths[5..]) {
        track.slices.reserve_exact(length / size_of::<Slice>());
        for done in (0..length).step_by(PART_BYTES) {
            let words = read_values::<u64>(file, PART_BYTES.min(length - done))?;
            let slices = bytemuck::checked::try_cast_slice(&words)
                .map_err(|_| io::Error::other("its content has changed"))?;
            track.slices.extend_from_slice(slices);
        }
    }
    Ok(())
}

fn read_values<T: Pod>(file: &mut File, bytes: usize) -> io::Result<Vec<T>> {
    let mut values = vec![T::zeroed(); bytes / size_of::<T>()];
    file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}
