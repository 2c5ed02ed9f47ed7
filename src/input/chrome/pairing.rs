//! Joins B with E events, and b with e, into slices.

use super::collect::Collector;
use super::event::Event;
use crate::error::Result;
use crate::model::{Nanos, Problem, Shape, Slice, Symbol};

/// How far down the open spans an end looks for the one of its name.
const SEARCH_DEPTH: usize = 64;

pub fn pair_edges(collector: &mut Collector) -> Result<()> {
    let edges = std::mem::take(&mut collector.edges);
    if edges.is_empty() {
        return Ok(());
    }
    let time = |event: &Event| event.time.unwrap_or_default();
    let slice_ends = collector.tracks.values().flatten().map(Slice::end);
    let last = slice_ends.chain(edges.values().flatten().map(time)).max().unwrap_or_default();
    for mut events in edges.into_values() {
        events.sort_by_key(time);
        let mut ends: Vec<Option<Nanos>> = vec![None; events.len()];
        let mut open: Vec<usize> = Vec::new();
        for index in 0..events.len() {
            let event = events[index];
            if is_beginning(&event) {
                open.push(index);
                continue;
            }
            let named =
                |&begin: &usize| event.name == Symbol::EMPTY || event.name == events[begin].name;
            let depth = open.iter().rev().take(SEARCH_DEPTH).position(named).unwrap_or(0);
            match open.len().checked_sub(depth + 1).map(|place| open.remove(place)) {
                Some(begin) => {
                    ends[begin] = event.time;
                    events[begin].args = collector.args.join(events[begin].args, event.args);
                }
                None => collector.raise(Problem::UnmatchedEnd, &event),
            }
        }
        for (begin, end) in events.iter().zip(ends).filter(|(event, _)| is_beginning(event)) {
            if end.is_none() {
                collector.raise(Problem::UnmatchedBegin, begin);
            }
            collector.add_slice(
                begin,
                Shape::Span,
                time(begin),
                end.unwrap_or(last) - time(begin),
            )?;
        }
    }
    Ok(())
}

fn is_beginning(event: &Event) -> bool {
    event.phase.eq_ignore_ascii_case(&b'B')
}
