//! Joins B with E events, and b with e, into slices.

use indexmap::IndexMap;

use super::collect::{Collector, EdgeKey};
use super::event::{Event, Id};
use crate::error::Result;
use crate::model::{Nanos, Problem, Shape, Slice, Symbol};

/// How far down the open spans an end looks for the one of its name.
const SEARCH_DEPTH: usize = 64;

pub fn pair_edges(collector: &mut Collector) -> Result<()> {
    let edges = std::mem::take(&mut collector.edges);
    if edges.is_empty() {
        return Ok(());
    }
    let slice_ends = collector.tracks.values().flatten().map(Slice::end);
    let last = slice_ends.chain(edges.values().flatten().map(time)).max().unwrap_or_default();
    // An async id is global unless marked local, yet many writers reuse theirs in each process.
    // So only what stays single in its own process looks for a partner in the others.
    let mut global: IndexMap<(Symbol, Id), Vec<Event>> = IndexMap::new();
    let mut single = Vec::new();
    for (key, events) in edges {
        let left = pair(collector, events)?;
        match key {
            EdgeKey::Async { category, id, .. } if !left.is_empty() && !is_local(collector, id) => {
                global.entry((category, id)).or_default().extend(left)
            }
            _ => single.extend(left),
        }
    }
    for events in global.into_values() {
        single.extend(pair(collector, events)?);
    }
    for event in single {
        if is_beginning(&event) {
            collector.raise(Problem::UnmatchedBegin, &event);
            collector.add_slice(&event, Shape::Span, time(&event), last - time(&event))?;
        } else {
            collector.raise(Problem::UnmatchedEnd, &event);
        }
    }
    Ok(())
}

/// Adds a slice for each pair, and returns the events that have no partner.
fn pair(collector: &mut Collector, mut events: Vec<Event>) -> Result<Vec<Event>> {
    events.sort_by_key(|event| (time(event), event.offset));
    let mut ends: Vec<Option<Nanos>> = vec![None; events.len()];
    let mut open = Vec::new();
    let mut single = Vec::new();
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
            None => single.push(event),
        }
    }
    for (begin, end) in events.iter().zip(ends).filter(|(event, _)| is_beginning(event)) {
        match end {
            Some(end) => collector.add_slice(begin, Shape::Span, time(begin), end - time(begin))?,
            None => single.push(*begin),
        }
    }
    Ok(single)
}

fn is_local(collector: &Collector, id: Id) -> bool {
    matches!(id, Id::Text(text) if collector.strings[text].starts_with(r#"{"local":"#))
}

fn time(event: &Event) -> Nanos {
    event.time.unwrap_or_default()
}

fn is_beginning(event: &Event) -> bool {
    event.phase.eq_ignore_ascii_case(&b'B')
}
