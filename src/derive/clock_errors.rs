//! How far each source's clock is off, as far as the analyses need to know.
//!
//! This moves nothing. It lets a verdict compare moments on two ranks whatever the user did about
//! their clocks, and so it also takes evidence that is too rough to shift a timeline by.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use super::Match;
use crate::model::{Collective, Nanos, Summary};

/// More collectives than this do not make an estimate better.
const MOST_SAMPLES: usize = 1000;
/// A difference below this comes from the collectives themselves.
const GPU_NOISE: Nanos = Nanos::from_micros(10);
const HOST_NOISE: Nanos = Nanos::from_micros(5000);
/// A send can end long before its receive. Only if they keep this close do they tell the time.
const TRANSFER_SPREAD: Nanos = Nanos::from_micros(25);

#[derive(Clone, Copy, Debug, Default)]
pub struct ClockError {
    /// What to add to the recorded times.
    pub correction: Nanos,
    /// Sources that have the same number here are on one clock, once corrected.
    pub clock: usize,
}

/// One error for each source of `range`. `matches` are of those sources.
pub fn estimate_clock_errors(
    sources: &[Summary],
    range: Range<usize>,
    matches: &[Match],
) -> Vec<ClockError> {
    let mut differences: BTreeMap<_, (&Collective, Vec<Nanos>)> = BTreeMap::new();
    for found in matches {
        let end = |place: usize| {
            let member = found.members[place];
            member.call(sources).time.end - sources[member.source()].source.offset
        };
        let call = found.members[0].call(sources);
        if call.kind.has_root() {
            continue;
        }
        for place in 1..found.members.len() {
            let key = (
                found.members[0].source(),
                found.members[place].source(),
                call.kind.is_point_to_point(),
            );
            let (_, samples) = differences.entry(key).or_insert((call, Vec::new()));
            if samples.len() < MOST_SAMPLES {
                samples.push(end(0) - end(place));
            }
        }
    }
    let mut links: HashMap<usize, Vec<(usize, Nanos)>> = HashMap::new();
    for ((first, second, _), (call, mut samples)) in differences {
        let host = &sources[first].source.host;
        let share_a_host = host.is_some() && *host == sources[second].source.host;
        if let Some(offset) = offset_from(&mut samples, call, share_a_host) {
            links.entry(first).or_default().push((second, offset));
            links.entry(second).or_default().push((first, -offset));
        }
    }

    let mut errors: HashMap<usize, ClockError> = HashMap::new();
    let mut of_host = HashMap::new();
    for start in range.clone() {
        let host = |source: usize| {
            Some((sources[source].source.run, sources[source].source.host.as_ref()?))
        };
        let known = host(start).and_then(|host| of_host.get(&host).copied());
        let own_clock = ClockError { correction: Nanos::ZERO, clock: start };
        let mut pending = VecDeque::from([(start, known.unwrap_or(own_clock))]);
        while let Some((source, error)) = pending.pop_front() {
            if errors.contains_key(&source) {
                continue;
            }
            errors.insert(source, error);
            if let Some(host) = host(source) {
                of_host.entry(host).or_insert(error);
            }
            for (other, offset) in links.remove(&source).unwrap_or_default() {
                pending.push_back((
                    other,
                    ClockError { correction: error.correction + offset, ..error },
                ));
            }
        }
    }
    range.map(|source| errors[&source]).collect()
}

/// What the differences between two sources' ends say about their clocks, if anything.
fn offset_from(differences: &mut [Nanos], call: &Collective, share_a_host: bool) -> Option<Nanos> {
    let offset = Nanos::median(differences);
    let mut distances: Vec<Nanos> = differences.iter().map(|&one| (one - offset).abs()).collect();
    let spread = Nanos::median(&mut distances);
    if share_a_host && !call.is_on_host {
        return Some(Nanos::ZERO);
    }
    let noise = spread.times(3.0) + if call.is_on_host { HOST_NOISE } else { GPU_NOISE };
    if offset.abs() <= noise {
        return Some(Nanos::ZERO);
    }
    let is_rough = differences.len() < 3 || spread > TRANSFER_SPREAD;
    if call.kind.is_point_to_point() && !call.is_on_host && is_rough {
        return None;
    }
    Some(offset)
}
