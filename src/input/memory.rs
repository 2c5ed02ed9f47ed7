//! What `profile_memory` records: an instant for each allocation, and for each release.

use std::collections::BTreeMap;
use std::fmt;

use rayon::prelude::*;

use crate::model::{Nanos, Role, SliceId, Trace, json};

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
    pub address: Option<i128>,
    /// What is in use afterward. Traces of early 2021 lack it, and then it counts from their start.
    pub allocated: i64,
    pub has_total: bool,
    /// What the caching allocator holds afterward, in use or not.
    pub reserved: i64,
}

/// Each pool's changes, in order.
pub fn changes(trace: &Trace) -> BTreeMap<Pool, Vec<Change>> {
    let instants = trace.slices_on(|_| true).filter(|(_, slice)| slice.role == Role::Allocation);
    let ids: Vec<SliceId> = instants.map(|(id, _)| id).collect();
    let all: Vec<(Pool, Change)> =
        ids.par_iter().filter_map(|&id| read_change(trace, id)).collect();
    let mut pools: BTreeMap<Pool, Vec<Change>> = BTreeMap::new();
    for (pool, change) in all {
        pools.entry(pool).or_default().push(change);
    }
    for changes in pools.values_mut() {
        changes.sort_by_key(|change| change.time);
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
    let mut address = None;
    let mut allocated = None;
    let mut reserved = 0;
    for (key, value) in json::members(&trace.args[trace[slice].args]) {
        match key {
            b"Device Type" => pool.device_type = json::number(value)?,
            b"Device Id" => pool.device = json::number(value)?,
            b"Bytes" => bytes = json::number(value),
            b"Addr" => address = json::number(value),
            b"Total Allocated" => allocated = json::number(value),
            b"Total Reserved" => reserved = json::number(value).unwrap_or(0),
            _ => {}
        }
    }
    let change = Change {
        slice,
        time: trace[slice].start,
        bytes: bytes?,
        address,
        allocated: allocated.unwrap_or(0),
        has_total: allocated.is_some(),
        reserved,
    };
    Some((pool, change))
}
