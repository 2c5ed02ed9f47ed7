//! Bytes that wait in a temporary file, and are read as if they were in memory.
//!
//! Most of a large trace is args, and most are looked at once, when they are written. The file is
//! mapped, so readers need no second way to get at them. The system would keep every page that was
//! touched in the process, so they are given back whenever too many are.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use memmap2::Mmap;

/// The most that the system maps at one fault.
const BLOCK_BITS: u32 = 21;
const KEPT_BLOCKS: usize = 4;

#[derive(Debug)]
pub struct Paged {
    map: Mmap,
    is_touched: Vec<AtomicBool>,
    touched: AtomicUsize,
}

impl Paged {
    /// `file` has no name, and this is its only handle.
    pub fn new(file: File) -> io::Result<Self> {
        // SAFETY: A map is sound while nothing changes its file. No name and no handle of this one is left.
        #[allow(unsafe_code)]
        let map = unsafe { Mmap::map(&file) }?;
        let blocks = (map.len() >> BLOCK_BITS) + 1;
        Ok(Self { map, is_touched: (0..blocks).map(|_| false.into()).collect(), touched: 0.into() })
    }

    #[inline]
    pub fn get(&self, range: Range<usize>) -> &[u8] {
        let block = range.start >> BLOCK_BITS;
        if !self.is_touched[block].load(Relaxed) {
            self.touch(block);
        }
        &self.map[range]
    }

    #[cold]
    fn touch(&self, block: usize) {
        if self.touched.fetch_add(1, Relaxed) >= KEPT_BLOCKS + 2 * rayon::current_num_threads() {
            self.release();
        }
        self.is_touched[block].store(true, Relaxed);
    }

    /// Races between threads only make the count a little wrong.
    pub fn release(&self) {
        self.touched.store(0, Relaxed);
        for block in &self.is_touched {
            block.store(false, Relaxed);
        }
        // SAFETY: The map is shared and read-only, so a page that is dropped comes back with the same bytes.
        #[cfg(unix)]
        #[allow(unsafe_code)]
        let _ = unsafe { self.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}
