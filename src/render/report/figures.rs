//! The kinds of chart. Each joins neighbouring items past a size, so that it stays legible and small.

use std::ops::Range;

use super::chart::{Axis, Chart, Colour, Mark, PALETTE, heat};
use crate::model::Nanos;
use crate::text::shorten;

/// The index of the colour for a rest.
pub const REST: usize = PALETTE.len() - 1;
const ROW_HEIGHT: u32 = 24;
const PLOT_HEIGHT: u32 = 240;
/// More items than this are drawn as columns, not rows.
const MOST_ROWS: usize = 16;
const MOST_COLUMNS: usize = 128;
const MOST_POINTS: usize = 400;
/// More points than this are drawn as a plain line.
const MOST_DOTS: usize = 40;
const HEAT_MAP_CELLS: (usize, usize) = (32, 96);
const LABEL_WIDTH: usize = 26;

/// How the values of joined items become one.
#[derive(Clone, Copy)]
pub enum Join {
    Mean,
    Max,
}

impl Join {
    fn of(self, values: impl Iterator<Item = f64>) -> Option<f64> {
        let (count, sum, max) = values.fold((0.0, 0.0, f64::MIN), |(count, sum, max), value| {
            (count + 1.0, sum + value, max.max(value))
        });
        (count > 0.0).then(|| if let Self::Mean = self { sum / count } else { max })
    }

    /// `parts` is each axis's groups with the word for its items.
    fn note(self, parts: &[(&[Range<usize>], &str)]) -> String {
        let joined: Vec<String> = parts
            .iter()
            .filter(|(groups, _)| groups[0].len() > 1)
            .map(|(groups, items)| format!("{} {items}", groups[0].len()))
            .collect();
        let word = if let Self::Mean = self { "mean" } else { "largest" };
        if joined.is_empty() {
            String::new()
        } else {
            format!("Each value is the {word} of {}.", joined.join(" by "))
        }
    }
}

pub struct Series {
    pub name: String,
    pub colour: Colour,
    /// One for each item.
    pub values: Vec<Option<f64>>,
}

impl Series {
    fn joined(&self, items: &Range<usize>, join: Join) -> Option<f64> {
        join.of(self.values.iter().skip(items.start).take(items.len()).flatten().copied())
    }
}

pub fn colour(index: usize) -> Colour {
    PALETTE[index.min(REST)]
}

pub fn in_millis(title: &str, colour_index: usize, times: impl Iterator<Item = Nanos>) -> Series {
    Series {
        name: super::name(title),
        colour: colour(colour_index),
        values: times.map(|time| Some(time.as_millis())).collect(),
    }
}

/// About four digits.
pub fn amount(value: f64) -> String {
    let decimals = (3 - value.abs().max(1e-3).log10().floor() as i32).clamp(0, 4) as usize;
    format!("{value:.decimals$}")
}

fn groups(count: usize, most: usize) -> Vec<Range<usize>> {
    let size = count.div_ceil(most).max(1);
    (0..count).step_by(size).map(|start| start..count.min(start + size)).collect()
}

fn axis_labels(labels: &[String], groups: &[Range<usize>]) -> Vec<String> {
    groups.iter().map(|group| shorten(&labels[group.start], LABEL_WIDTH)).collect()
}

fn group_name(labels: &[String], group: &Range<usize>) -> String {
    let name = |index: usize| shorten(&labels[index], 2 * LABEL_WIDTH);
    if group.len() == 1 {
        name(group.start)
    } else {
        format!("{} to {}", name(group.start), name(group.end - 1))
    }
}

fn legend(series: &[Series]) -> Vec<(String, Colour)> {
    series.iter().map(|series| (series.name.clone(), series.colour)).collect()
}

/// One stacked bar for each source. `labels` must not be empty.
pub fn bars(title: &str, unit: &str, labels: &[String], series: &[Series], join: Join) -> Chart {
    let (groups, as_rows) = (groups(labels.len(), MOST_COLUMNS), labels.len() <= MOST_ROWS);
    let (mut marks, mut largest) = (Vec::new(), 0.0f64);
    for (place, group) in groups.iter().enumerate() {
        let mut base = 0.0;
        for (series, value) in series.iter().filter_map(|series| {
            Some((series, series.joined(group, join).filter(|&value| value > 0.0)?))
        }) {
            let corner = |along: f64, across: f64| {
                if as_rows {
                    (along, across - place as f64)
                } else {
                    (across + place as f64, along)
                }
            };
            let text = format!(
                "{}, {}: {} {unit}",
                group_name(labels, group),
                shorten(&series.name, 2 * LABEL_WIDTH),
                amount(value)
            );
            marks.push(Mark::Block(
                [corner(base, -0.36), corner(base + value, 0.36)],
                series.colour,
                text,
            ));
            base += value;
        }
        largest = largest.max(base);
    }
    let (amounts, names) = (Axis::amount(unit, largest), axis_labels(labels, &groups));
    let (x, y) =
        if as_rows { (amounts, Axis::rows(names)) } else { (Axis::columns("", names), amounts) };
    let height = if as_rows { ROW_HEIGHT * (labels.len() as u32).max(2) } else { PLOT_HEIGHT };
    Chart {
        title: title.into(),
        note: join.note(&[(&groups, "sources")]),
        x,
        y,
        height,
        marks,
        legend: legend(series),
    }
}

/// The items along a chart's width.
pub struct Items {
    pub title: &'static str,
    /// What several of them are called.
    pub plural: &'static str,
    pub labels: Vec<String>,
}

/// A line for each series if colours can tell them apart, else a heat map.
pub fn lines_or_heat_map(
    title: &str,
    unit: &str,
    items: &Items,
    series: &[Series],
    join: Join,
) -> Chart {
    if series.len() < PALETTE.len() {
        lines(title, unit, items, series, join)
    } else {
        heat_map(title, unit, items, series, join)
    }
}

fn lines(title: &str, unit: &str, items: &Items, series: &[Series], join: Join) -> Chart {
    let groups = groups(items.labels.len(), MOST_POINTS);
    let values: Vec<Vec<Option<f64>>> = series
        .iter()
        .map(|series| groups.iter().map(|group| series.joined(group, join)).collect())
        .collect();
    let y = Axis::amount(unit, values.iter().flatten().flatten().copied().fold(0.0, f64::max));
    let text = |place: usize| {
        let known = series.iter().zip(&values).filter_map(|(series, values)| {
            Some(format!(
                "\n{}: {} {unit}",
                shorten(&series.name, LABEL_WIDTH),
                amount(values[place]?)
            ))
        });
        format!(
            "{}: {}{}",
            items.title,
            group_name(&items.labels, &groups[place]),
            known.collect::<String>()
        )
    };
    let mut marks = Vec::new();
    for (series, values) in series.iter().zip(&values) {
        let points: Vec<(f64, f64)> = values
            .iter()
            .enumerate()
            .filter_map(|(place, value)| Some((place as f64, (*value)?)))
            .collect();
        marks.extend(
            points
                .iter()
                .filter(|_| points.len() <= MOST_DOTS)
                .map(|&point| Mark::Dot(point, series.colour, text(point.0 as usize))),
        );
        marks.push(Mark::Line(points, series.colour));
    }
    marks.extend((0..groups.len()).map(|place| {
        Mark::Area([(place as f64 - 0.5, 0.0), (place as f64 + 0.5, y.to)], text(place))
    }));
    let x = Axis::columns(items.title, axis_labels(&items.labels, &groups));
    Chart {
        title: title.into(),
        note: join.note(&[(&groups, items.plural)]),
        x,
        y,
        height: PLOT_HEIGHT,
        marks,
        legend: legend(series),
    }
}

/// A row for each series.
pub fn heat_map(title: &str, unit: &str, items: &Items, series: &[Series], join: Join) -> Chart {
    let (rows, columns) =
        (groups(series.len(), HEAT_MAP_CELLS.0), groups(items.labels.len(), HEAT_MAP_CELLS.1));
    let names: Vec<String> = series.iter().map(|series| series.name.clone()).collect();
    let mut cells = Vec::new();
    for (row, members) in rows.iter().enumerate() {
        for (column, group) in columns.iter().enumerate() {
            let value = join
                .of(series[members.clone()].iter().filter_map(|series| series.joined(group, join)));
            cells.extend(value.map(|value| (row, column, value)));
        }
    }
    let (least, most) = cells
        .iter()
        .fold((f64::MAX, 0.0f64), |(least, most), cell| (least.min(cell.2), most.max(cell.2)));
    let range = (most - least).max(0.0);
    let mark = |&(row, column, value): &(usize, usize, f64)| {
        let text = format!(
            "{}, {} {}: {} {unit}",
            group_name(&names, &rows[row]),
            items.title,
            group_name(&items.labels, &columns[column]),
            amount(value)
        );
        let (x, y) = (column as f64, -(row as f64));
        Mark::Block(
            [(x - 0.5, y - 0.5), (x + 0.5, y + 0.5)],
            heat(if range > 0.0 { (value - least) / range } else { 0.0 }),
            text,
        )
    };
    let levels: &[f64] = if range > 0.0 { &[0.0, 0.25, 0.5, 0.75, 1.0] } else { &[0.0] };
    Chart {
        title: title.into(),
        note: join.note(&[(&rows, "rows"), (&columns, items.plural)]),
        x: Axis::columns(items.title, axis_labels(&items.labels, &columns)),
        y: Axis::rows(axis_labels(&names, &rows)),
        height: (ROW_HEIGHT * rows.len() as u32).clamp(2 * ROW_HEIGHT, 2 * PLOT_HEIGHT),
        marks: cells.iter().map(mark).collect(),
        legend: levels
            .iter()
            .map(|level| {
                (format!("{} {unit}", amount(least.min(most) + range * level)), heat(*level))
            })
            .collect(),
    }
}
