//! Who waits for whom in each collective, and at what rate the data moves.

mod evidence;
mod rates;
mod results;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

pub use rates::group_size;
pub use results::*;

use super::lack;
use crate::dataset::Dataset;
use crate::derive::{Match, Member, sources_by_run};
use crate::error::{Error, Result};
use crate::model::{CollectiveKind, Interval, Nanos, NumberSet, Summary, TORCH_ADVICE, step_at};

pub fn run(dataset: &Dataset) -> Result<CollectivesResult> {
    let result = analyse(dataset);
    if result.collectives.is_empty() {
        let missing = lack(dataset.sources[0].source.advice.collectives, dataset.scope.is_narrow());
        return Err(Error::request(format!("the inputs have {missing}")));
    }
    Ok(result)
}

/// A collective counts if any member of it is in the scope.
fn is_in_scope(dataset: &Dataset, found: &Match) -> bool {
    found.members.iter().any(|member: &Member| {
        let call = member.call(&dataset.sources);
        dataset.scope.has(call.time, call.launched, &dataset.sources[member.source()].steps)
    })
}

pub fn matches_in_scope(dataset: &Dataset) -> Vec<&Match> {
    dataset.matching.matches.iter().filter(|found| is_in_scope(dataset, found)).collect()
}

/// The rank that the verdict on this run names, without the work of a whole analysis.
pub fn straggler_of(dataset: &Dataset, run: u32) -> Option<u32> {
    let start = dataset.sources.partition_point(|summary| summary.source.run < run);
    let end = dataset.sources.partition_point(|summary| summary.source.run <= run);
    let all = &dataset.matching.matches;
    let first = all.partition_point(|found| found.members[0].source() < start);
    let later = all[first..].iter().take_while(|found| found.members[0].source() < end);
    let matches: Vec<&Match> = later.filter(|found| is_in_scope(dataset, found)).collect();
    if matches.is_empty() {
        return None;
    }
    verdict::judge(dataset, start..end, &matches).straggler
}

pub fn analyse(dataset: &Dataset) -> CollectivesResult {
    let sources = &dataset.sources[..];
    let matches = matches_in_scope(dataset);
    let mut ranks = Vec::new();
    for Summary { source, .. } in sources {
        ranks.push(RankRow {
            run: source.run,
            rank: source.rank,
            path: source.path_text(),
            offset_us: source.offset,
            ..RankRow::default()
        });
    }
    let mut collectives = Vec::new();
    for found in &matches {
        let last = add_waits(found, sources, &mut ranks);
        collectives.push(describe(collectives.len(), found, last, dataset));
    }
    // A serving engine's front end is no rank.
    ranks.retain(|row| row.rank.is_some());

    let mut runs = Vec::new();
    let mut later = &matches[..];
    for range in sources_by_run(sources) {
        let count = later.partition_point(|found| found.members[0].source() < range.end);
        let (of_run, rest) = later.split_at(count);
        later = rest;
        if !of_run.is_empty() {
            runs.push(verdict::judge(dataset, range, of_run));
        }
    }
    let named: BTreeSet<u32> = runs.iter().filter_map(|run| run.straggler).collect();
    let straggler = if named.len() == 1 { named.first().copied() } else { None };
    CollectivesResult {
        straggler,
        runs,
        ranks,
        summary: summarise(&collectives),
        collectives,
        about_sizes: about_sizes(sources),
    }
}

fn about_sizes(sources: &[Summary]) -> &'static str {
    match sources.first().map(|first| &first.source) {
        Some(source) if *source.advice == TORCH_ADVICE && source.records_shapes => {
            "some sizes were not recorded: shapes give only those of collectives with one tensor, and a newer PyTorch gives all"
        }
        source => source.map(|source| source.advice).unwrap_or_default().sizes,
    }
}

/// Adds what the members waited to their rows, on the timeline's times. Returns who came last.
fn add_waits(found: &Match, sources: &[Summary], ranks: &mut [RankRow]) -> Option<Member> {
    if found.members.len() == 1 {
        return None;
    }
    let start = |member: Member| member.call(sources).time.start;
    let last = found.members.iter().copied().rev().max_by_key(|&member| start(member))?;
    let mut total_wait = Nanos::ZERO;
    for &member in &found.members {
        let wait = start(last) - start(member);
        ranks[member.source()].collectives += 1;
        ranks[member.source()].wait_us += wait;
        total_wait += wait;
    }
    if total_wait == Nanos::ZERO {
        return None;
    }
    ranks[last.source()].times_last += 1;
    ranks[last.source()].caused_wait_us += total_wait;
    Some(last)
}

fn describe(
    number: usize,
    found: &Match,
    last: Option<Member>,
    dataset: &Dataset,
) -> CollectiveRow {
    let sources = &dataset.sources[..];
    let first = found.members[0].call(sources);
    let moment = |time: Nanos| Interval { start: time, end: time };
    let mut starts = moment(first.time.start);
    let mut ends = moment(first.time.end);
    let mut transfer = first.time.length();
    let mut ranks = Vec::new();
    for member in &found.members {
        let time = member.call(sources).time;
        starts = starts.hull(moment(time.start));
        ends = ends.hull(moment(time.end));
        transfer = transfer.min(time.length());
        ranks.extend(sources[member.source()].source.rank.map(u64::from));
    }
    let steps = &sources[found.members[0].source()].steps;
    let kind = kind_of(found, sources);
    let rates = rates::of(found, kind, transfer, dataset);
    CollectiveRow {
        number,
        run: sources[found.members[0].source()].source.run,
        group: Some(first.group.name.clone()).filter(|name| !name.is_empty()),
        kind,
        bytes: rates.bytes,
        members: found.members.len(),
        ranks: NumberSet::of(ranks).to_string(),
        step: first
            .launched
            .and_then(|launched| step_at(steps, launched))
            .map(|index| steps[index].number),
        peer: first.peer,
        unmatched: found.unmatched,
        start_us: starts.start - dataset.origin,
        start_skew_us: starts.length(),
        end_skew_us: ends.length(),
        transfer_us: transfer,
        last_rank: last.and_then(|last| sources[last.source()].source.rank),
        algorithm_gb_per_s: rates.algorithm,
        bus_gb_per_s: rates.bus,
        includes_waiting: rates.includes_waiting,
    }
}

/// What the members' records say together. A send with its receive is a `SendRecv`.
pub fn kind_of(found: &Match, sources: &[Summary]) -> CollectiveKind {
    // The kinds that say least come last in their order.
    let kinds = found.members.iter().map(|member| member.call(sources).kind);
    let kind = kinds.min().expect("a match has a member");
    if kind.is_point_to_point() && found.members.len() > 1 {
        CollectiveKind::SendRecv
    } else {
        kind
    }
}

fn summarise(collectives: &[CollectiveRow]) -> Vec<SizeRow> {
    let mut groups: BTreeMap<_, Vec<&CollectiveRow>> = BTreeMap::new();
    for row in collectives {
        groups.entry((row.run, row.kind, row.bytes)).or_default().push(row);
    }
    let summary = |((run, kind, bytes), rows): (_, Vec<&CollectiveRow>)| {
        let time = |of: fn(&CollectiveRow) -> Nanos| {
            Nanos::median(&mut rows.iter().map(|row| of(row)).collect::<Vec<_>>())
        };
        let rate = |of: fn(&CollectiveRow) -> Option<f64>| {
            let mut rates: Vec<f64> = rows.iter().filter_map(|row| of(row)).collect();
            rates.sort_by(f64::total_cmp);
            Some(rates.get(rates.len() / 2)?.midpoint(rates[(rates.len() - 1) / 2]))
        };
        SizeRow {
            run,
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
