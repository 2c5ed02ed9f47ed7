//! Event args, kept as valid JSON text without whitespace until someone asks for them.

use std::ops::Index;

use bytemuck::{Pod, Zeroable};

/// A handle into one [`ArgStore`]: 36 bits of offset, 27 of length and the `unusual` flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Args(u64);

const OFFSET_SHIFT: u32 = 28;

impl Args {
    pub const NONE: Self = Self(0);

    pub fn new(offset: usize, length: usize, unusual: bool) -> Self {
        Self((offset as u64) << OFFSET_SHIFT | (length as u64) << 1 | u64::from(unusual))
    }

    pub fn is_empty(self) -> bool {
        self.length() == 0
    }

    /// The text holds an escape or a very long number, which some readers need respelled.
    pub fn is_unusual(self) -> bool {
        self.0 & 1 == 1
    }

    /// The same args after `bytes` others were put before them.
    pub fn moved_by(self, bytes: usize) -> Self {
        Self(self.0 + ((bytes as u64) << OFFSET_SHIFT))
    }

    fn length(self) -> usize {
        (self.0 & ((1 << OFFSET_SHIFT) - 1)) as usize >> 1
    }
}

#[derive(Clone, Debug, Default)]
pub struct ArgStore {
    pub bytes: Vec<u8>,
}

impl ArgStore {
    /// Stores the JSON object that `write` appends.
    pub fn add(&mut self, unusual: bool, write: impl FnOnce(&mut Vec<u8>)) -> Args {
        let offset = self.bytes.len();
        write(&mut self.bytes);
        Args::new(offset, self.bytes.len() - offset, unusual)
    }

    /// One object with the members of both.
    pub fn join(&mut self, first: Args, second: Args) -> Args {
        if first.length() <= 2 || second.length() <= 2 {
            return if second.length() <= 2 { first } else { second };
        }
        let overridden = |key: &[u8]| super::json::members(&self[second]).any(|(k, _)| k == key);
        let mut joined = vec![b'{'];
        // Real events have a few args each; comparing the keys of huge ones would be quadratic.
        let compare = first.length().min(second.length()) < 4096;
        for (key, value) in super::json::members(&self[first]) {
            if !(compare && overridden(key)) {
                for part in [b"\"", key, b"\":", value, b","] {
                    joined.extend_from_slice(part);
                }
            }
        }
        joined.extend_from_slice(&self[second][1..]);
        self.add(first.is_unusual() || second.is_unusual(), |out| out.append(&mut joined))
    }
}

impl Index<Args> for ArgStore {
    type Output = [u8];

    fn index(&self, args: Args) -> &[u8] {
        &self.bytes[(args.0 >> OFFSET_SHIFT) as usize..][..args.length()]
    }
}
