//! Splits a track into lanes whose slices nest, since Perfetto drops or garbles those that do not.

use crate::limits;
use crate::model::{Kind, Nanos, Slice};

/// Perfetto drops slices from depth 512 on.
const DEEPEST: usize = 500;

/// What a slice needs beyond nesting.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// It must be the innermost slice at its start, for a flow event to find it.
    pub innermost: bool,
    /// It must stay off the first lane, where it would seem to be the parent of others.
    pub aside: bool,
}

#[derive(Clone, Copy)]
struct Open {
    start: Nanos,
    end: Nanos,
    innermost: bool,
    is_transfer: bool,
}

/// Each slice's lane: the first that it fits in. `None` past [`limits::LANES`].
pub fn assign(slices: &[Slice], mut needs: impl FnMut(usize) -> Needs) -> Option<Vec<u16>> {
    let mut lanes: Vec<Vec<Open>> = vec![Vec::new()];
    let mut assigned = Vec::with_capacity(slices.len());
    for (index, slice) in slices.iter().enumerate() {
        let Needs { innermost, aside } = needs(index);
        let new = Open {
            start: slice.start,
            end: slice.end(),
            innermost,
            is_transfer: slice.kind == Kind::Transfer,
        };
        let lane = (usize::from(aside)..lanes.len())
            .find(|&lane| fits(&mut lanes[lane], new))
            .unwrap_or(lanes.len());
        if lane == limits::LANES {
            return None;
        }
        if lane == lanes.len() {
            lanes.push(Vec::new());
        }
        lanes[lane].push(new);
        assigned.push(lane as u16);
    }
    Some(assigned)
}

#[inline]
fn fits(stack: &mut Vec<Open>, new: Open) -> bool {
    // Ends are exclusive, except that slices with no length stack up at one time. Transfers keep
    // the order of their records, so one with no length may also come before a longer one.
    let has_ended = |top: &mut Open| {
        top.end <= new.start && (top.start < new.start || new.end > new.start || top.is_transfer)
    };
    while stack.pop_if(has_ended).is_some() {}
    stack.last().is_none_or(|top| {
        new.end <= top.end && stack.len() < DEEPEST && !(top.innermost && top.start == new.start)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn track(times: impl IntoIterator<Item = (i64, i64)>) -> Vec<Slice> {
        let slice = |(start, length)| Slice {
            start: Nanos::new(start),
            length: Nanos::new(length),
            ..Slice::default()
        };
        let mut slices: Vec<Slice> = times.into_iter().map(slice).collect();
        slices.sort_by_key(Slice::order);
        slices
    }

    #[test]
    fn only_the_slice_that_sticks_out_moves() {
        let lanes = assign(&track([(0, 10), (2, 3), (5, 10), (10, 1)]), |_| Needs::default());
        assert_eq!(lanes, Some(vec![0, 0, 1, 0]));
    }

    #[test]
    fn a_stack_too_deep_for_perfetto_goes_on_in_the_next_lane() {
        let lanes = assign(&track([(7, 0); 600]), |_| Needs::default()).unwrap();
        assert_eq!(lanes.iter().filter(|&&lane| lane == 1).count(), 100);
    }

    #[test]
    fn too_many_overlaps_are_refused() {
        assert_eq!(
            assign(&track((0..3000).map(|start| (start, 5000))), |_| Needs::default()),
            None
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn lanes_always_nest(times in prop::collection::vec((0..60i64, 0..30i64), 0..60)) {
            let slices = track(times);
            let needs = |index: usize| Needs { innermost: index.is_multiple_of(5), aside: index % 11 == 3 };
            let lanes = assign(&slices, needs).unwrap();
            for (i, first) in slices.iter().enumerate() {
                for (j, second) in slices.iter().enumerate().skip(i + 1).filter(|(j, _)| lanes[*j] == lanes[i]) {
                    prop_assert!(second.start >= first.end() || second.end() <= first.end(), "{i} and {j} cross");
                    prop_assert!(!(needs(i).innermost && first.start == second.start), "{j} hides {i}");
                }
            }
        }
    }
}
