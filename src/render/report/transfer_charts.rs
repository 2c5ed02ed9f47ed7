//! Charts of one NPKit event.

use super::chart::Chart;
use super::figures::{self, Items, Join, Series, colour};
use crate::analysis::bandwidth::{self, BandwidthResult};
use crate::model::Nanos;
use crate::text::or_dash;

pub fn span_rates(result: &BandwidthResult) -> Chart {
    let row = |track: &bandwidth::TrackTotal| Series {
        name: format!("rank {} tid {}", or_dash(track.rank), track.tid),
        colour: colour(0),
        values: track.rates.clone(),
    };
    let spans = result.tracks.iter().map(|track| track.rates.len()).max().unwrap_or(0);
    let items = Items {
        title: "span",
        plural: "spans",
        labels: (0..spans).map(|index| index.to_string()).collect(),
    };
    let mut chart = figures::heat_map(
        "Bandwidth of each span",
        "GB/s",
        &items,
        &result.tracks.iter().map(row).collect::<Vec<_>>(),
        Join::Mean,
    );
    if result.tracks.iter().any(|track| track.rates.contains(&None)) {
        chart.note += " Spans with no length have no rate, and are blank.";
    }
    chart
}

/// Each rank's series starts at its own first span, so it is placed to the nearest bucket.
pub fn throughput(result: &BandwidthResult) -> Option<Chart> {
    const MOST_BUCKETS: usize = 4000;
    let (start, interval) =
        (result.series.iter().map(|series| series.start_us).min()?, result.series[0].interval_us);
    let place = |from: Nanos| (from - start).share_of(interval).round() as usize;
    // Sources of different runs lie too far apart for one axis.
    let are_near = result.series.iter().all(|series| place(series.start_us) < MOST_BUCKETS);
    let line = |(index, series): (usize, &bandwidth::Series)| {
        let before = std::iter::repeat_n(None, if are_near { place(series.start_us) } else { 0 });
        Series {
            name: format!("rank {}", or_dash(series.rank)),
            colour: colour(index),
            values: before.chain(series.gb_per_s.iter().copied().map(Some)).collect(),
        }
    };
    let series: Vec<Series> = result.series.iter().enumerate().map(line).collect();
    let buckets = series.iter().map(|series| series.values.len()).max()? as i64;
    let labels = (0..buckets)
        .map(|index| Nanos::new(interval.get().saturating_mul(index)).as_millis().to_string())
        .collect();
    let items = Items { title: "ms from the first span", plural: "buckets", labels };
    Some(figures::lines_or_heat_map(
        &format!("Throughput in buckets of {interval}"),
        "GB/s",
        &items,
        &series,
        Join::Mean,
    ))
}
