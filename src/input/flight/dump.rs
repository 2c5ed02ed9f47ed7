//! One rank's dump, from either form to typed calls.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use regex::Regex;
use serde::Deserialize;

use super::pickle::Pickle;
use crate::error::{Error, Result};
use crate::limits;

/// `send 0->3` and `recv 3<-0` give the rank itself and then its peer, as places in the group.
static TRANSFER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(send|recv)\w*(?: \d+(?:->|<-)(\d+))?").unwrap());

/// Ranks drift only a few calls apart, so this many finished ones of each group are enough.
const KEPT_FINISHED: usize = 64;

pub struct Dump {
    pub path: PathBuf,
    pub rank: u32,
    /// Oldest first: all that are unfinished, and the latest of the others.
    pub calls: Vec<Call>,
    /// How many the file lists.
    pub entries: usize,
    /// Those that the file describes.
    pub groups: Vec<Arc<Group>>,
    /// The buffer was full, so the oldest calls are gone.
    pub has_wrapped: bool,
    /// How many sends and receives are finished, by their group's name.
    finished_transfers: HashMap<(String, Transfer), usize>,
}

/// One name can cover several groups, so the members are part of its identity.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Group {
    pub name: String,
    pub description: String,
    /// In the group's own order. Empty if the dump does not list them.
    pub members: Vec<u32>,
}

impl Group {
    /// That of all ranks.
    pub fn is_default(&self) -> bool {
        self.description == "default_pg"
    }
}

/// Equal groups are one allocation, so a pointer tells a group.
#[derive(Default)]
pub struct KnownGroups(Mutex<HashSet<Arc<Group>>>);

impl KnownGroups {
    fn share(&self, group: Group) -> Arc<Group> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shared) = known.get(&group) {
            return shared.clone();
        }
        let shared = Arc::new(group);
        known.insert(shared.clone());
        shared
    }
}

pub struct Call {
    pub group: Arc<Group>,
    /// Such as `all_reduce`.
    pub kind: String,
    /// Its number among the group's collectives. Sends and receives have none.
    pub sequence: Option<u64>,
    /// One for a send or a receive, and several for a batch of them.
    pub transfers: Vec<Transfer>,
    pub inputs: Tensors,
    pub outputs: Tensors,
    pub is_finished: bool,
    /// A thread does the work, as with gloo, and no device.
    pub is_on_host: bool,
    /// Innermost first. It is read only for the oldest unfinished call, and for the last call.
    pub stack: Vec<String>,
}

impl Call {
    /// Backends spell one kind in several ways, such as `all_gather` and `_allgather_base`.
    fn is_any_of(&self, words: &[&str]) -> bool {
        let kind = self.kind.replace('_', "");
        words.iter().any(|word| kind.contains(word))
    }

    /// No member can finish it before every member has begun.
    pub fn needs_every_member(&self) -> bool {
        self.is_any_of(&["allreduce", "allgather", "reducescatter", "barrier"])
    }

    /// The tensors that must be alike on every member. `None` where each may have its own.
    pub fn common_tensors(&self) -> Option<&Tensors> {
        if self.is_any_of(&["alltoall", "coalesced", "barrier"]) {
            return None;
        }
        Some(if self.kind == "scatter" { &self.outputs } else { &self.inputs })
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Tensors {
    pub shapes: Vec<Vec<i64>>,
    pub types: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub is_send: bool,
    /// As a global rank.
    pub peer: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    version: String,
    pg_config: BTreeMap<String, Config>,
    entries: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    desc: String,
    /// JSON inside a string.
    ranks: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    record_id: u64,
    /// A name and a description.
    process_group: (String, String),
    collective_seq_id: u64,
    p2p_seq_id: u64,
    is_p2p: bool,
    profiling_name: String,
    input_sizes: Vec<Vec<i64>>,
    output_sizes: Vec<Vec<i64>>,
    input_dtypes: Vec<String>,
    output_dtypes: Vec<String>,
    state: String,
    retired: bool,
    frames: Vec<Frame>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frame {
    name: String,
    filename: String,
    line: i64,
}

impl Entry {
    /// NCCL retires a call that timed out. Other backends retire one when it ends, and may never
    /// see its state change.
    fn is_finished(&self) -> bool {
        self.state == "completed" || (self.retired && !self.profiling_name.starts_with("nccl"))
    }

    fn kind(&self) -> &str {
        self.profiling_name.rsplit(':').next().unwrap_or_default()
    }

    fn closes_batch(&self) -> bool {
        self.kind().ends_with("coalesced")
    }

    /// Only the entry that closes a batch has its true state.
    fn is_in_batch_of(&self, closing: &Self) -> bool {
        closing.closes_batch()
            && self.process_group.0 == closing.process_group.0
            && (self.collective_seq_id, self.p2p_seq_id)
                == (closing.collective_seq_id, closing.p2p_seq_id)
    }
}

fn damaged(error: serde_json::Error) -> Error {
    let what = if error.is_eof() { "cut short" } else { "damaged" };
    Error::new(format!("the dump is {what} ({error}); copy it again"))
}

/// Nearly all of an expanded pickle would be stacks, so only those that can be shown are read.
fn read_pickle(bytes: &[u8]) -> Result<File> {
    let mut pickle = Pickle::parse(bytes)?;
    let mut file: File =
        serde_json::from_value(pickle.expand(pickle.root, "frames")?).map_err(damaged)?;
    let ids = pickle
        .get(pickle.root, "entries")
        .map_or(Vec::new(), |list| pickle.elements(list).to_vec());
    let last_entries: Vec<usize> =
        batches(&file.entries).iter().map(|batch| batch.end - 1).collect();
    let oldest_unfinished =
        last_entries.iter().copied().find(|&last| !file.entries[last].is_finished());
    for index in [last_entries.last().copied(), oldest_unfinished].into_iter().flatten() {
        if let Some(frames) = ids.get(index).and_then(|&entry| pickle.get(entry, "frames")) {
            file.entries[index].frames =
                serde_json::from_value(pickle.expand(frames, "")?).map_err(damaged)?;
        }
    }
    Ok(file)
}

/// The entries of each call: one, or the members of a batch and then the entry that closes it.
fn batches(entries: &[Entry]) -> Vec<std::ops::Range<usize>> {
    let mut batches = Vec::new();
    let mut end = entries.len();
    while let Some(last) = end.checked_sub(1) {
        let members = entries[..last].iter().rev();
        let count = members
            .take_while(|entry| !entry.closes_batch() && entry.is_in_batch_of(&entries[last]))
            .count();
        batches.push(last - count..end);
        end = last - count;
    }
    batches.reverse();
    batches
}

impl Dump {
    pub(super) fn parse(bytes: &[u8], path: &Path, rank: u32, known: &KnownGroups) -> Result<Self> {
        let file = match bytes.first() {
            Some(0x80) => read_pickle(bytes)?,
            _ => serde_json::from_slice(bytes).map_err(damaged)?,
        };
        if file.version.split('.').next() != Some("2") {
            return Err(Error::new(format!(
                "the dump has format version {:?}; only 2.x names each call's group and can be read",
                file.version
            )));
        }
        let mut groups: HashMap<&str, Arc<Group>> = HashMap::new();
        let mut described = Vec::new();
        for (name, config) in &file.pg_config {
            let group = known.share(group_of(name, config, rank)?);
            described.push(group.clone());
            groups.insert(name, group);
        }

        let mut calls = Vec::new();
        let mut finished: HashMap<&str, usize> = HashMap::new();
        let mut finished_transfers = HashMap::new();
        for batch in batches(&file.entries).into_iter().rev() {
            let last = &file.entries[batch.end - 1];
            let (name, description) = &last.process_group;
            if last.is_finished() && !last.is_p2p {
                let count = finished.entry(name).or_default();
                *count += 1;
                if *count > KEPT_FINISHED {
                    continue;
                }
            }
            let group = groups.entry(name).or_insert_with(|| {
                known.share(Group {
                    name: name.clone(),
                    description: description.clone(),
                    members: Vec::new(),
                })
            });
            let is_newest = batch.end == file.entries.len();
            let call = call_of(&file.entries[batch], group.clone());
            if call.is_finished {
                for &transfer in &call.transfers {
                    *finished_transfers.entry((name.clone(), transfer)).or_default() += 1;
                }
            }
            // Of the finished sends and receives, only the newest call says more than their count does.
            if !call.is_finished || !last.is_p2p || is_newest {
                calls.push(call);
            }
        }
        calls.reverse();
        Ok(Self {
            path: path.to_owned(),
            rank,
            calls,
            entries: file.entries.len(),
            groups: described,
            has_wrapped: file.entries.first().is_some_and(|oldest| oldest.record_id > 0),
            finished_transfers,
        })
    }

    pub fn finished_transfers(&self, group: &Group, transfer: Transfer) -> usize {
        self.finished_transfers.get(&(group.name.clone(), transfer)).copied().unwrap_or(0)
    }
}

fn group_of(name: &str, config: &Config, rank: u32) -> Result<Group> {
    let members: Vec<u32> = serde_json::from_str(&config.ranks).unwrap_or_default();
    if members.iter().any(|&member| member > limits::DUMP_RANK) {
        return Err(Error::limit(format!(
            "a group has a rank above the limit of {}",
            limits::DUMP_RANK
        )));
    }
    // gloo describes a single group with no name, and numbers its members from 0.
    if !name.is_empty() && !members.is_empty() && !members.contains(&rank) {
        return Err(Error::new(format!(
            "the name says that this is rank {rank}, but that is not in its own group {name}; the name must end in the global rank"
        )));
    }
    Ok(Group { name: name.into(), description: config.desc.clone(), members })
}

fn call_of(entries: &[Entry], group: Arc<Group>) -> Call {
    let last = entries.last().expect("a call has an entry");
    let mut transfers = Vec::new();
    for found in entries.iter().filter_map(|entry| TRANSFER.captures(entry.kind())) {
        let place = found.get(2).and_then(|place| place.as_str().parse::<usize>().ok());
        let peer = place.and_then(|place| group.members.get(place).copied());
        transfers.push(Transfer { is_send: &found[1] == "send", peer });
    }
    let is_collective = transfers.is_empty() && !last.is_p2p;
    let kind = match &transfers[..] {
        [] => last.kind(),
        all if all.iter().all(|transfer| transfer.is_send) => "send",
        all if all.iter().all(|transfer| !transfer.is_send) => "recv",
        _ => "send and recv",
    };
    let frame = |frame: &Frame| format!("{}({}): {}", frame.filename, frame.line, frame.name);
    Call {
        group,
        kind: kind.into(),
        sequence: is_collective.then_some(last.collective_seq_id),
        transfers,
        inputs: Tensors { shapes: last.input_sizes.clone(), types: last.input_dtypes.clone() },
        outputs: Tensors { shapes: last.output_sizes.clone(), types: last.output_dtypes.clone() },
        is_finished: last.is_finished(),
        is_on_host: last.profiling_name.starts_with("gloo"),
        stack: last.frames.iter().map(frame).collect(),
    }
}
