//! Finds how two ranks' runs of collectives lie against each other, whatever their clocks say.

use super::{Member, could_be_one};
use crate::model::{Collective, Nanos};

/// How many pairs are compared to judge one way of lining up.
const SAMPLES: usize = 32;
const MISMATCH_BITS: f64 = 16.0;
/// No two ranks end closer than this but by luck.
const JITTER_NANOS: f64 = 1000.0;
/// Differences of ends that lie this close are of one offset.
const SAME_OFFSET: Nanos = Nanos::from_micros(50);

/// Roughly what takes the times of `calls` to the clock of `reference`; `None` if they have
/// nothing in common. Captures can begin on different collectives, so every shift is tried.
pub fn clock_offset(reference: &[Member], calls: &[Member]) -> Option<Nanos> {
    // Ranks differ in how many point-to-point kernels they run, so those count only if there is no more.
    let has_anchors = [reference, calls]
        .iter()
        .all(|run| run.iter().any(|member| member.call.kind.ends_together()));
    let [ours, theirs] = [reference, calls].map(|run| {
        run.iter()
            .map(|member| member.call)
            .filter(|call| !has_anchors || call.kind.ends_together())
            .collect::<Vec<_>>()
    });
    let shifted =
        |shift: isize| (&ours[shift.max(0) as usize..], &theirs[(-shift).max(0) as usize..]);
    let scored = (1 - theirs.len() as isize..ours.len() as isize)
        .map(|shift| (agreement(shifted(shift), ours.len().min(theirs.len())), shift));
    let (_, shift) = scored
        .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.abs().cmp(&a.1.abs())))
        .filter(|&(score, _)| score >= 0.0)?;

    // After a collective that one rank lacks, the pairs are off by one; so take the commonest difference.
    let (ours, theirs) = shifted(shift);
    let differences: Vec<Nanos> = samples(ours.len().min(theirs.len()))
        .map(|index| ours[index].time.end - theirs[index].time.end)
        .collect();
    let votes =
        |of: Nanos| differences.iter().filter(|&&other| (other - of).abs() <= SAME_OFFSET).count();
    differences.iter().copied().max_by_key(|&difference| (votes(difference), -difference.abs()))
}

fn samples(pairs: usize) -> impl ExactSizeIterator<Item = usize> {
    (0..pairs).step_by(pairs.div_ceil(SAMPLES))
}

/// Members leave a collective together, so the gaps between ends are equal on all ranks; the score
/// is how many bits of a gap agree. `most_pairs` is the longest overlap of any shift.
fn agreement((ours, theirs): (&[&Collective], &[&Collective]), most_pairs: usize) -> f64 {
    let pairs = ours.len().min(theirs.len());
    let (mut mismatches, mut simultaneous) = (0.0, 0.0);
    // A product of 32 ratios stays far inside a double, and needs only one logarithm.
    let mut ratios = 1.0f64;
    for index in samples(pairs) {
        let (first, second) = (ours[index], theirs[index]);
        simultaneous +=
            f64::from(first.time.start <= second.time.end && second.time.start <= first.time.end);
        if !could_be_one(first, second) {
            mismatches += 1.0;
        } else if index + 1 < pairs {
            let [x, y] = [ours, theirs]
                .map(|run| (run[index + 1].time.end - run[index].time.end).get() as f64);
            ratios *= ((x.max(y) + JITTER_NANOS) / ((x - y).abs() + JITTER_NANOS)).min(1e6);
        }
    }
    let (count, pairs, most_pairs) = (samples(pairs).len() as f64, pairs as f64, most_pairs as f64);
    // A short overlap can agree by luck.
    let bits = (ratios.log2() - mismatches * MISMATCH_BITS) / count * pairs / (pairs + 4.0);
    // Where gaps cannot decide, or there are few of them, the recorded times do.
    bits + simultaneous / count * (0.3 + 4.0 / most_pairs) * pairs / most_pairs
}
