//! The rates of NPKit's spans.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::table::{Bytes, Rate, Table};
use super::{Outcome, lack};
use crate::dataset::{Dataset, View};
use crate::error::{Error, Result};
use crate::input::npkit::transfer_stem;
use crate::limits;
use crate::model::{Interval, Kind, Nanos, NumberSet, Slice, Track};

pub const NO_TRANSFERS: &str = "no NPKit spans: this needs a raw NPKit dump or its npkit_event_trace.json. \
                                For the rates of collectives in a Kineto trace, run `collectives`";

/// Which spans [`Dataset::bandwidth`](crate::Dataset::bandwidth) looks at. The default lists the events.
#[derive(Clone, Debug)]
pub struct BandwidthQuery {
    pub(crate) event: Option<String>,
    pub(crate) tids: Option<NumberSet>,
    pub(crate) longest: usize,
    pub(crate) interval: Nanos,
}

impl Default for BandwidthQuery {
    fn default() -> Self {
        Self { event: None, tids: None, longest: 10, interval: Nanos::from_micros(100) }
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct BandwidthResult {
    /// The timeline's start, from which the other times count.
    pub origin_us: Nanos,
    pub events: Vec<EventTotal>,
    /// The event that the remaining keys are about.
    pub event: Option<String>,
    pub tracks: Vec<TrackTotal>,
    pub longest: Vec<Span>,
    pub series: Vec<Series>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Traffic {
    pub spans: usize,
    pub bytes: u64,
    pub time_us: Nanos,
    /// Bytes over summed time, in decimal GB/s; null if no span has a length.
    pub gb_per_s: Option<f64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct EventTotal {
    pub name: String,
    #[serde(flatten)]
    pub total: Traffic,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TrackTotal {
    pub path: String,
    pub run: u32,
    pub rank: Option<u32>,
    pub tid: u64,
    #[serde(flatten)]
    pub total: Traffic,
    /// Each span's rate, in the order of starts.
    #[serde(skip)]
    pub rates: Vec<Option<f64>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Span {
    pub run: u32,
    pub rank: Option<u32>,
    pub tid: u64,
    pub start_us: Nanos,
    pub time_us: Nanos,
    pub bytes: u64,
    pub gb_per_s: Option<f64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Series {
    pub run: u32,
    pub rank: Option<u32>,
    pub start_us: Nanos,
    pub interval_us: Nanos,
    pub gb_per_s: Vec<f64>,
}

impl Traffic {
    fn add(&mut self, spans: usize, bytes: u64, time: Nanos) {
        (self.spans, self.bytes, self.time_us) =
            (self.spans + spans, self.bytes + bytes, self.time_us + time);
        self.gb_per_s = self.time_us.rate(self.bytes);
    }
}

impl Outcome for BandwidthResult {
    fn tables(&self) -> Vec<Table> {
        let events = Table::of("events", &self.events)
            .with("name", |event| &event.name)
            .with("spans", |event| event.total.spans)
            .with("bytes", |event| Bytes(event.total.bytes))
            .with("time_us", |event| event.total.time_us)
            .with("gb_per_s", |event| event.total.gb_per_s.map(Rate));
        let tracks = Table::of("tracks", &self.tracks)
            .with("rank", |track| track.rank)
            .with("tid", |track| track.tid)
            .with("spans", |track| track.total.spans)
            .with("bytes", |track| Bytes(track.total.bytes))
            .with("time_us", |track| track.total.time_us)
            .with("gb_per_s", |track| track.total.gb_per_s.map(Rate))
            .with("run", |track| track.run);
        let longest = Table::of("longest", &self.longest)
            .with("rank", |span| span.rank)
            .with("tid", |span| span.tid)
            .with("start_us", |span| span.start_us)
            .with("time_us", |span| span.time_us)
            .with("bytes", |span| Bytes(span.bytes))
            .with("gb_per_s", |span| span.gb_per_s.map(Rate))
            .with("run", |span| span.run);
        vec![events.finish(), tracks.finish(), longest.finish()]
    }
}

pub fn run(dataset: &Dataset, query: &BandwidthQuery) -> Result<BandwidthResult> {
    if query.interval <= Nanos::ZERO {
        return Err(Error::request("the interval must be above 0"));
    }
    let result = combine(dataset.map(|view| analyse(view, query, dataset.origin))?, query.longest);
    if result.events.is_empty() {
        return Err(Error::request(match &query.tids {
            Some(tids) => format!("BandwidthQuery::tids {tids}: no such track has NPKit spans"),
            None => format!("the inputs have {}", lack(NO_TRANSFERS, dataset.scope.is_narrow())),
        }));
    }
    if let Some(event) = &result.event
        && result.tracks.is_empty()
    {
        let names: Vec<&str> = result.events.iter().map(|event| event.name.as_str()).collect();
        let message = format!("there is no span of {event}; there are {}", names.join(", "));
        return Err(Error::request(message));
    }
    Ok(result)
}

/// One source's part of the result; [`combine`] joins the parts.
pub fn analyse(view: View, query: &BandwidthQuery, origin: Nanos) -> Result<BandwidthResult> {
    let trace = view.trace;
    let event = query.event.as_ref().map(|name| transfer_stem(&name.to_uppercase()).to_owned());
    let is_wanted = trace.strings.table(|name| {
        event.as_ref().is_some_and(|event| transfer_stem(name).eq_ignore_ascii_case(event))
    });
    let tid = |track: &Track| track.id.parse::<u64>().unwrap_or(0);
    let run = trace.source.run;
    let rank = trace.source.rank;
    let (mut totals, mut tracks, mut chosen) =
        (trace.strings.table(|_| Traffic::default()), Vec::new(), Vec::new());
    for track in trace
        .tracks
        .iter()
        .filter(|track| query.tids.as_ref().is_none_or(|tids| tids.contains(tid(track))))
    {
        let mut row = TrackTotal {
            path: trace.source.path_text(),
            run,
            rank,
            tid: tid(track),
            total: Traffic::default(),
            rates: Vec::new(),
        };
        for span in
            track.slices.iter().filter(|slice| slice.kind == Kind::Transfer && view.has(slice))
        {
            totals[span.name.index()].add(1, span.key, span.length);
            if is_wanted[span.name.index()] {
                row.total.add(1, span.key, span.length);
                row.rates.push(span.length.rate(span.key));
                chosen.push((row.tid, span));
            }
        }
        tracks.extend((row.total.spans > 0).then_some(row));
    }
    tracks.sort_by_key(|track| track.tid);
    let series = series(chosen.iter().map(|&(_, span)| span), query.interval)
        .map_err(|error| error.in_file(&trace.source.path))?;
    chosen.sort_by_key(|&(tid, span)| (Reverse(span.length), span.start, tid));
    let describe = |&(tid, span): &(u64, &Slice)| Span {
        run,
        rank,
        tid,
        start_us: span.start - origin,
        time_us: span.length,
        bytes: span.key,
        gb_per_s: span.length.rate(span.key),
    };
    let occurring = trace.strings.iter().zip(totals).filter(|(_, total)| total.spans > 0);
    Ok(BandwidthResult {
        origin_us: origin,
        events: occurring
            .map(|(name, total)| EventTotal { name: transfer_stem(name).into(), total })
            .collect(),
        event,
        tracks,
        longest: chosen.iter().take(query.longest).map(describe).collect(),
        series: series
            .map(|(start, gb_per_s)| Series {
                run,
                rank,
                start_us: start - origin,
                interval_us: query.interval,
                gb_per_s,
            })
            .into_iter()
            .collect(),
    })
}

pub fn combine(parts: Vec<BandwidthResult>, longest: usize) -> BandwidthResult {
    let (mut all, mut events) = (BandwidthResult::default(), BTreeMap::<String, Traffic>::new());
    for part in parts {
        (all.origin_us, all.event) = (part.origin_us, part.event);
        part.events.into_iter().for_each(|EventTotal { name, total }| {
            events.entry(name).or_default().add(total.spans, total.bytes, total.time_us)
        });
        all.tracks.extend(part.tracks);
        all.longest.extend(part.longest);
        all.series.extend(part.series);
    }
    all.events = events.into_iter().map(|(name, total)| EventTotal { name, total }).collect();
    all.events.sort_by_key(|event| Reverse(event.total.bytes));
    all.longest.sort_by_key(|span| Reverse(span.time_us));
    all.longest.truncate(longest);
    all
}

/// Spreads each span's bytes evenly over its time; returns the first bucket's start and each
/// bucket's rate. A span costs the same however many buckets it covers.
fn series<'a>(
    spans: impl Iterator<Item = &'a Slice> + Clone,
    interval: Nanos,
) -> Result<Option<(Nanos, Vec<f64>)>> {
    let last_moment = |span: &Slice| Interval {
        start: span.start,
        end: span.start.max(span.end() - Nanos::new(1)),
    };
    let Some(extent) = spans.clone().map(last_moment).reduce(Interval::hull) else {
        return Ok(None);
    };
    let width = interval.get();
    let bucket = |time: Nanos| ((time - extent.start).get() / width) as usize;
    if bucket(extent.end) >= limits::SERIES_BUCKETS {
        let (length, limit) = (extent.length(), limits::SERIES_BUCKETS);
        return Err(Error::limit(format!(
            "{length} in intervals of {interval} is more than the limit of {limit} buckets; raise BandwidthQuery::interval"
        )));
    }
    let mut bytes = vec![0.0; bucket(extent.end) + 1];
    // Where spans begin and cease to cover whole buckets: the change in their number and in bytes a bucket.
    let mut changes = vec![(0i64, 0.0); bytes.len()];
    for span in spans {
        let (first, last) = (bucket(span.start), bucket(last_moment(span).end));
        if first == last {
            bytes[first] += span.key as f64;
            continue;
        }
        let per_nano = span.key as f64 / span.length.get() as f64;
        bytes[first] += per_nano * (width - (span.start - extent.start).get() % width) as f64;
        bytes[last] += per_nano * ((span.end() - extent.start).get() - last as i64 * width) as f64;
        for (index, sign) in [(first + 1, 1), (last, -1)] {
            changes[index] =
                (changes[index].0 + sign, changes[index].1 + sign as f64 * per_nano * width as f64);
        }
    }
    let (mut covering, mut level) = (0, 0.0);
    for (bytes, (count, change)) in bytes.iter_mut().zip(changes) {
        covering += count;
        // Rounding must not leave a trickle in buckets that nothing covers.
        level = if covering == 0 { 0.0 } else { f64::max(level + change, 0.0) };
        *bytes = (*bytes + level) / width as f64;
    }
    Ok(Some((extent.start, bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_spread_over_their_time_and_none_are_lost() {
        let span = |start, length, key| Slice {
            start: Nanos::new(start),
            length: Nanos::new(length),
            key,
            ..Slice::default()
        };
        let spans = [span(100, 0, 10), span(105, 30, 60), span(150, 10, 5)];
        let (start, rates) = series(spans.iter(), Nanos::new(10)).unwrap().unwrap();
        assert_eq!((start, rates), (Nanos::new(100), vec![2.0, 2.0, 2.0, 1.0, 0.0, 0.5]));
    }
}
