//! Who waits for whom in each collective, and at what rate the data moves.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::table::{Bytes, Rate, Table};
use super::{Outcome, lack};
use crate::dataset::Dataset;
use crate::derive::{Member, match_collectives};
use crate::error::{Error, Result};
use crate::model::{Collective, CollectiveKind, Nanos, Summary};
use crate::text::{counted, grouped, or_dash, word};

pub const NO_COLLECTIVES: &str = "no collectives: record NCCL's kernels with ProfilerActivity.CUDA, or NPKit's ring or tree events";
pub const NO_SIZES: &str =
    "some sizes were not recorded: they need a PyTorch of 2024 or later, and record_shapes=True";

#[derive(Debug, Serialize, JsonSchema)]
pub struct CollectivesResult {
    /// The rank whose late arrivals cost the others the most waiting.
    pub straggler: Option<u32>,
    pub ranks: Vec<RankRow>,
    /// By kind and size.
    pub summary: Vec<SizeRow>,
    pub collectives: Vec<CollectiveRow>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct RankRow {
    pub rank: Option<u32>,
    pub path: String,
    /// Those that it shares with another source.
    pub collectives: usize,
    /// The sum of the latest start minus its own.
    pub wait_us: Nanos,
    pub times_last: usize,
    /// The others' summed wait in the collectives where it came last.
    pub caused_wait_us: Nanos,
    /// What was added to its times.
    pub offset_us: Nanos,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct CollectiveRow {
    /// Its place in time order, from 0.
    pub number: usize,
    pub group: Option<String>,
    pub kind: CollectiveKind,
    pub bytes: Option<u64>,
    /// The ranks that recorded it.
    pub members: usize,
    /// The earliest start, from the timeline's start.
    pub start_us: Nanos,
    pub start_skew_us: Nanos,
    pub end_skew_us: Nanos,
    /// The shortest length.
    pub transfer_us: Nanos,
    pub last_rank: Option<u32>,
    pub algorithm_gb_per_s: Option<f64>,
    pub bus_gb_per_s: Option<f64>,
    /// Not all members were recorded, so the transfer time may hold waiting for them.
    pub includes_waiting: bool,
}

/// Times and rates are medians.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SizeRow {
    pub kind: CollectiveKind,
    pub bytes: Option<u64>,
    pub count: usize,
    pub start_skew_us: Nanos,
    pub transfer_us: Nanos,
    pub algorithm_gb_per_s: Option<f64>,
    pub bus_gb_per_s: Option<f64>,
    pub includes_waiting: bool,
}

/// The finding, in one sentence.
pub fn verdict(result: &CollectivesResult) -> String {
    let is_matched = result.ranks.iter().any(|row| row.collectives > 0);
    let transfers: Nanos = result.collectives.iter().map(|row| row.transfer_us).sum();
    match result.ranks.iter().find(|row| row.rank.is_some() && row.rank == result.straggler) {
        Some(row) => format!(
            "The straggler is rank {}: it came last to {} of {}, where the other ranks waited {} in all{}.",
            or_dash(row.rank),
            grouped(row.times_last as u64),
            counted(row.collectives, "collective"),
            row.caused_wait_us,
            if row.caused_wait_us.share_of(transfers) < 0.05 {
                ", which is little beside the transfers"
            } else {
                ""
            }
        ),
        None if is_matched => "There is no straggler: all ranks arrived together.".into(),
        None => "No straggler can be named: no collective could be matched between ranks.".into(),
    }
}

impl Outcome for CollectivesResult {
    fn tables(&self) -> Vec<Table> {
        let collectives = Table::of("collectives", &self.collectives)
            .with("number", |row| row.number)
            .with("group", |row| row.group.as_ref())
            .with("kind", |row| word(row.kind))
            .with("bytes", |row| row.bytes.map(Bytes))
            .with("members", |row| row.members)
            .with("start_us", |row| row.start_us)
            .with("start_skew_us", |row| row.start_skew_us)
            .with("end_skew_us", |row| row.end_skew_us)
            .with("transfer_us", |row| row.transfer_us)
            .with("last_rank", |row| row.last_rank)
            .with("algorithm_gb_per_s", |row| row.algorithm_gb_per_s.map(Rate))
            .with("bus_gb_per_s", |row| row.bus_gb_per_s.map(Rate))
            .with("includes_waiting", |row| row.includes_waiting);
        vec![collectives.finish()]
    }

    fn findings(&self) -> Vec<String> {
        vec![verdict(self)]
    }
}

pub fn run(dataset: &Dataset) -> Result<CollectivesResult> {
    let result = analyse(dataset);
    if result.collectives.is_empty() {
        let missing = lack(NO_COLLECTIVES, dataset.scope.is_narrow());
        return Err(Error::request(format!("the inputs have {missing}")));
    }
    Ok(result)
}

/// A collective counts if any member of it is in the scope.
pub fn analyse(dataset: &Dataset) -> CollectivesResult {
    let sources = &dataset.sources[..];
    let origin = dataset.origin;
    let keep = |source: usize, call: &Collective| {
        dataset.scope.has(call.time, call.launched, &sources[source].steps)
    };
    let key = |source: usize| (sources[source].source.rank.is_none(), sources[source].source.rank);
    let mut ranks = BTreeMap::new();
    for (index, Summary { source, .. }) in sources.iter().enumerate() {
        let row = || RankRow {
            rank: source.rank,
            path: source.path_text(),
            offset_us: source.offset,
            ..RankRow::default()
        };
        ranks.entry(key(index)).or_insert_with(row);
    }
    let mut collectives = Vec::new();
    for members in match_collectives(sources, |_| true)
        .iter()
        .filter(|members| members.iter().any(|member| keep(member.source, member.call)))
    {
        let last = members
            .iter()
            .rev()
            .max_by_key(|member| member.call.time.start)
            .filter(|_| members.len() > 1);
        let wait = |member: &Member| {
            last.map_or(Nanos::ZERO, |last| last.call.time.start - member.call.time.start)
        };
        let total_wait: Nanos = members.iter().map(wait).sum();
        let last = last.filter(|_| total_wait > Nanos::ZERO);
        for member in members.iter().filter(|_| members.len() > 1) {
            ranks.entry(key(member.source)).and_modify(|row| {
                (row.collectives, row.wait_us) = (row.collectives + 1, row.wait_us + wait(member));
                if last.is_some_and(|last| last.source == member.source) {
                    (row.times_last, row.caused_wait_us) =
                        (row.times_last + 1, row.caused_wait_us + total_wait);
                }
            });
        }
        let last_rank = last.and_then(|last| sources[last.source].source.rank);
        collectives.push(describe(collectives.len(), members, sources, origin, last_rank));
    }
    let ranks: Vec<RankRow> = ranks.into_values().collect();
    let straggler = ranks
        .iter()
        .rev()
        .filter(|row| row.times_last > 0)
        .max_by_key(|row| row.caused_wait_us)
        .and_then(|row| row.rank);
    CollectivesResult { straggler, ranks, summary: summarise(&collectives), collectives }
}

fn describe(
    number: usize,
    members: &[Member],
    sources: &[Summary],
    origin: Nanos,
    last_rank: Option<u32>,
) -> CollectiveRow {
    let range = |of: fn(&Collective) -> Nanos| {
        members
            .iter()
            .map(|member| of(member.call))
            .fold((Nanos::MAX, Nanos::MIN), |(least, most), time| (least.min(time), most.max(time)))
    };
    let (starts, ends, (transfer_us, _)) = (
        range(|call| call.time.start),
        range(|call| call.time.end),
        range(|call| call.time.length()),
    );
    let call = members[0].call;
    let bytes = members.iter().filter_map(|member| member.call.bytes).max();
    let counted = (members.len() > 1).then_some(members.len() as u32);
    let size = call.group.size.or(sources[members[0].source].source.world_size).or(counted);
    let algorithm = bytes.and_then(|bytes| transfer_us.rate(bytes));
    CollectiveRow {
        number,
        group: Some(call.group.name.clone()).filter(|name| !name.is_empty()),
        kind: call.kind,
        bytes,
        members: members.len(),
        start_us: starts.0 - origin,
        start_skew_us: starts.1 - starts.0,
        end_skew_us: ends.1 - ends.0,
        transfer_us,
        last_rank,
        algorithm_gb_per_s: algorithm,
        bus_gb_per_s: algorithm
            .zip(size.and_then(|size| bus_factor(call.kind, size)))
            .map(|(rate, factor)| rate * factor),
        includes_waiting: size.is_none_or(|size| members.len() < size as usize),
    }
}

/// What nccl-tests multiplies by to get the rate of the links.
fn bus_factor(kind: CollectiveKind, ranks: u32) -> Option<f64> {
    use CollectiveKind::*;
    let others = f64::from(ranks.checked_sub(1)?) / f64::from(ranks);
    match kind {
        AllReduce => Some(2.0 * others),
        AllGather | ReduceScatter | AllToAll | Gather | Scatter => Some(others),
        Broadcast | Reduce | SendRecv | Send | Recv => Some(1.0),
        Barrier | Unknown => None,
    }
}

fn summarise(collectives: &[CollectiveRow]) -> Vec<SizeRow> {
    let mut groups: BTreeMap<_, Vec<&CollectiveRow>> = BTreeMap::new();
    collectives.iter().for_each(|row| groups.entry((row.kind, row.bytes)).or_default().push(row));
    let summary = |((kind, bytes), rows): (_, Vec<&CollectiveRow>)| {
        let time = |of: fn(&CollectiveRow) -> Nanos| {
            Nanos::median(&mut rows.iter().map(|row| of(row)).collect::<Vec<_>>())
        };
        let rate = |of: fn(&CollectiveRow) -> Option<f64>| {
            let mut rates: Vec<f64> = rows.iter().filter_map(|row| of(row)).collect();
            rates.sort_by(f64::total_cmp);
            Some(rates.get(rates.len() / 2)?.midpoint(rates[(rates.len() - 1) / 2]))
        };
        SizeRow {
            kind,
            bytes,
            count: rows.len(),
            start_skew_us: time(|row| row.start_skew_us),
            transfer_us: time(|row| row.transfer_us),
            algorithm_gb_per_s: rate(|row| row.algorithm_gb_per_s),
            bus_gb_per_s: rate(|row| row.bus_gb_per_s),
            includes_waiting: rows.iter().any(|row| row.includes_waiting),
        }
    };
    groups.into_iter().map(summary).collect()
}
