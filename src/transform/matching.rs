//! Tells which ranks' collectives are one and the same.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use crate::model::{Collective, CollectiveKind, Summary};

/// How many pairs are compared to judge one way of lining up two ranks.
const SAMPLES: usize = 32;

/// One source's part in a collective.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub source: usize,
    pub call: &'a Collective,
}

/// Every collective with its members, by earliest start. One that nothing matches has one member.
pub fn match_collectives(sources: &[Summary]) -> Vec<Vec<Member<'_>>> {
    let mut order: Vec<usize> = (0..sources.len()).collect();
    order.sort_by_key(|&index| sources[index].extent.start);
    let mut matched = Vec::new();
    // A rank's second file, such as its next profiling cycle, meets the others' second files.
    let mut files_seen = HashMap::new();
    let mut groups: BTreeMap<_, Vec<Vec<Member>>> = BTreeMap::new();
    for source in order {
        let mut by_group: BTreeMap<_, Vec<Member>> = BTreeMap::new();
        for call in &sources[source].collectives {
            match call.kind {
                // Order says nothing about who talks to whom.
                CollectiveKind::Send | CollectiveKind::Recv => {
                    matched.push(vec![Member { source, call }])
                }
                _ => by_group
                    .entry((&call.group.name, &call.group.members))
                    .or_default()
                    .push(Member { source, call }),
            }
        }
        for (group, calls) in by_group {
            let files = files_seen.entry((sources[source].source.rank, group)).or_insert(0);
            *files += 1;
            groups.entry((group, *files)).or_default().push(calls);
        }
    }
    for mut participants in groups.into_values() {
        participants.sort_by_key(|calls| calls[0].source);
        matched.extend(match_group(&participants));
    }
    matched.sort_by_cached_key(|members| {
        members.iter().map(|member| (member.call.time.start, member.source)).min()
    });
    matched
}

fn match_group<'a>(participants: &[Vec<Member<'a>>]) -> Vec<Vec<Member<'a>>> {
    let has_numbers = participants.iter().flatten().all(|member| member.call.sequence.is_some());
    let reference =
        participants.iter().rev().max_by_key(|calls| calls.len()).map_or(&[][..], Vec::as_slice);
    let shift = |calls: &Vec<Member>| {
        if has_numbers || calls[0].source == reference[0].source {
            Some(0)
        } else {
            line_up(reference, calls)
        }
    };
    let shifts: Vec<Option<isize>> = participants.par_iter().map(shift).collect();

    let mut slots: BTreeMap<_, Vec<Member>> = BTreeMap::new();
    for (calls, shift) in participants.iter().zip(shifts) {
        // One numbered operation can run as several kernels.
        let mut repeats: HashMap<Option<u64>, isize> = HashMap::new();
        for (index, &member) in calls.iter().enumerate() {
            let number = member.call.sequence.filter(|_| has_numbers);
            let place = if has_numbers {
                *repeats.entry(number).and_modify(|count| *count += 1).or_default()
            } else {
                index as isize
            };
            let loner = shift.is_none().then_some(member.source);
            slots
                .entry((loner, number, place + shift.unwrap_or(0), member.call.kind))
                .or_default()
                .push(member);
        }
    }
    slots.into_values().collect()
}

/// The index in `reference` of the first of `calls`; captures can begin on different collectives.
fn line_up(reference: &[Member], calls: &[Member]) -> Option<isize> {
    let shifts = 1 - calls.len() as isize..reference.len() as isize;
    let scored = shifts.map(|shift| {
        (agreement(&reference[shift.max(0) as usize..], &calls[(-shift).max(0) as usize..]), shift)
    });
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.abs().cmp(&a.1.abs())));
    best.filter(|&(score, _)| score >= 0.0).map(|(_, shift)| shift)
}

/// How well two runs of collectives agree. Members leave a collective together, so the gaps between
/// ends are equal on all ranks whatever their clocks say; the score is how many bits of a gap agree.
fn agreement(a: &[Member], b: &[Member]) -> f64 {
    const MISMATCH_BITS: i64 = 16;
    const JITTER_NANOS: u64 = 1000;
    let pairs = a.len().min(b.len());
    let (mut bits, mut simultaneous, mut samples) = (0, 0, 0);
    for index in (0..pairs).step_by(pairs.div_ceil(SAMPLES)) {
        let (first, second) = (a[index].call, b[index].call);
        samples += 1;
        simultaneous +=
            i32::from(first.time.start <= second.time.end && second.time.start <= first.time.end);
        let sizes_differ = first.kind.ends_together()
            && first.bytes.zip(second.bytes).is_some_and(|(x, y)| x != y);
        if first.kind != second.kind || sizes_differ {
            bits -= MISMATCH_BITS;
        } else if index + 1 < pairs {
            let [x, y] = [a, b]
                .map(|calls| (calls[index + 1].call.time.end - calls[index].call.time.end).get());
            let magnitude = |nanos: u64| i64::from(nanos.saturating_add(JITTER_NANOS).ilog2());
            bits += (magnitude(x.unsigned_abs().max(y.unsigned_abs())) - magnitude(x.abs_diff(y)))
                .max(0);
        }
    }
    // A short overlap can agree by luck. Where gaps cannot decide, the recorded times do.
    let mean = bits as f64 / f64::from(samples) * pairs as f64 / (pairs as f64 + 4.0);
    mean + (0.25 * mean.max(0.0) + 0.5) * f64::from(simultaneous) / f64::from(samples)
}
