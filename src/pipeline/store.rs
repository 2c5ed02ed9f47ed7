//! Holds finished sources until their turn: in memory up to a budget, then in a temporary file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::model::{Slice, Strings, Trace};

#[derive(Debug)]
pub struct Store {
    budget: usize,
    held: AtomicUsize,
    /// Made when it is first needed, and never linked into a folder.
    file: Mutex<Option<File>>,
    queue: VecDeque<Parked>,
}

#[derive(Debug)]
pub struct Parked {
    /// Without its slices, args, arrows and strings if they are in the file.
    trace: Trace,
    weight: usize,
    /// Where the sections start in the file, and the bytes of each.
    sections: Option<(u64, Vec<usize>)>,
}

impl Store {
    pub fn new(budget: usize) -> Self {
        Self { budget, held: AtomicUsize::new(0), file: Mutex::new(None), queue: VecDeque::new() }
    }

    pub fn park(&self, mut trace: Trace) -> Result<Parked> {
        let weight = trace.heap_bytes();
        let reserve = |held: usize| Some(held + weight).filter(|&total| total <= self.budget);
        let fits = self.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_ok();
        let sections =
            if fits { None } else { Some(self.with_file(|file| spill(&mut trace, file))?) };
        Ok(Parked { trace, weight, sections })
    }

    pub fn restore(&self, Parked { mut trace, sections, .. }: Parked) -> Result<Trace> {
        if let Some((start, lengths)) = sections {
            self.with_file(|file| {
                file.seek(SeekFrom::Start(start)).and_then(|_| reload(&mut trace, file, &lengths))
            })?;
        }
        Ok(trace)
    }

    /// Sets the order in which [`Self::take`] hands the sources back.
    pub fn enqueue(&mut self, parked: impl IntoIterator<Item = Parked>) {
        self.queue.extend(parked);
    }

    pub fn weights(&self) -> Vec<usize> {
        self.queue.iter().map(|parked| parked.weight).collect()
    }

    pub fn take(&mut self, count: usize) -> Vec<Parked> {
        self.queue.drain(..count).collect()
    }

    fn with_file<T>(&self, action: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let mut slot = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let result = slot
            .take()
            .map_or_else(tempfile::tempfile, Ok)
            .and_then(|file| action(slot.insert(file)));
        result.map_err(|error| {
            let message = format!("cannot keep sources in a temporary file: {error}; set TMPDIR to a folder with more room");
            Error::new(message).in_file(&std::env::temp_dir())
        })
    }
}

fn spill(trace: &mut Trace, file: &mut File) -> io::Result<(u64, Vec<usize>)> {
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

fn reload(trace: &mut Trace, file: &mut File, lengths: &[usize]) -> io::Result<()> {
    trace.args.bytes = read_values(file, lengths[0])?;
    trace.launches = read_values(file, lengths[1])?;
    trace.flows = read_values(file, lengths[2])?;
    let (string_lengths, text) =
        (read_values::<usize>(file, lengths[3])?, read_values::<u8>(file, lengths[4])?);
    trace.strings = Strings::default();
    string_lengths.iter().fold(0, |start, length| {
        trace.strings.intern_utf8(&text[start..start + length]);
        start + length
    });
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
