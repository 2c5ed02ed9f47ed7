//! What `profile_memory` records: an instant for each allocation, and for each release.

use std::collections::BTreeMap;
use std::fmt;

use rayon::prelude::*;

use crate::model::{Nanos, Role, SliceId, Trace, json};

/// So many changes are read side by side, which bounds the memory that this takes.
const BATCH: usize = 16 << 10;
const CHANGES_IN_A_TASK: usize = 1024;

/// The memory of one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pool {
    device_type: i64,
    device: i64,
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // These are c10's device types. ROCm's builds call theirs CUDA too.
        match self.device_type {
            0 => write!(f, "CPU"),
            1 | 6 => write!(f, "GPU {}", self.device),
            _ => write!(f, "device {}", self.device),
        }
    }
}

pub struct Change {
    pub slice: SliceId,
    pub time: Nanos,
    /// Negative for a release.
    pub bytes: i64,
    /// What is in use afterward. Traces of early 2021 lack it, and then it counts from their start.
    pub allocated: i64,
    pub has_total: bool,
    /// What the caching allocator holds afterward, in use or not.
    pub reserved: i64,
}

impl Change {
    /// Traces of early 2021 have none.
    pub fn address(&self, trace: &Trace) -> Option<i128> {
        json::get_number(&trace.args[trace[self.slice].args], "Addr")
    }
}

/// Each pool's changes, in order.
pub fn changes(trace: &Trace) -> BTreeMap<Pool, Vec<Change>> {
    let mut pools: BTreeMap<Pool, Vec<Change>> = BTreeMap::new();
    let mut instants =
        trace.slices_on(|_| true).filter(|(_, slice)| slice.role == Role::Allocation).peekable();
    while instants.peek().is_some() {
        let batch: Vec<SliceId> = instants.by_ref().take(BATCH).map(|(id, _)| id).collect();
        let tasks = batch.par_iter().with_min_len(CHANGES_IN_A_TASK);
        let read: Vec<_> = tasks.map(|&id| read_change(trace, id)).collect();
        for (pool, change) in read.into_iter().flatten() {
            pools.entry(pool).or_default().push(change);
        }
    }
    for changes in pools.values_mut() {
        // A stable sort would need room for half of them once more, at the peak of a large merge.
        changes.par_sort_unstable_by_key(|change| (change.time, change.slice));
        let mut allocated = 0i64;
        for change in changes {
            if !change.has_total {
                change.allocated = allocated.saturating_add(change.bytes);
            }
            allocated = change.allocated;
        }
    }
    pools
}

fn read_change(trace: &Trace, slice: SliceId) -> Option<(Pool, Change)> {
    let mut pool = Pool::default();
    let mut bytes = None;
    let mut allocated = None;
    let mut reserved = 0;
    // Every timeline reads all of these. Their args are flat, so they need no walk of the JSON.
    let args = &trace.args[trace[slice].args];
    let mut start = 1;
    for end in memchr::memchr_iter(b',', args).chain(args.len().checked_sub(1)) {
        let member = args.get(start..end)?;
        start = end + 1;
        if let Some(value) = member.strip_prefix(b"\"Device Type\":") {
            pool.device_type = json::integer(value)?;
        } else if let Some(value) = member.strip_prefix(b"\"Device Id\":") {
            pool.device = json::integer(value)?;
        } else if let Some(value) = member.strip_prefix(b"\"Bytes\":") {
            bytes = json::integer(value);
        } else if let Some(value) = member.strip_prefix(b"\"Total Allocated\":") {
            allocated = json::integer(value);
        } else if let Some(value) = member.strip_prefix(b"\"Total Reserved\":") {
            reserved = json::integer(value).unwrap_or(0);
        }
    }
    let change = Change {
        slice,
        time: trace[slice].start,
        bytes: bytes?,
        allocated: allocated.unwrap_or(0),
        has_total: allocated.is_some(),
        reserved,
    };
    Some((pool, change))
}
