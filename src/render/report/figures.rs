//! The kinds of chart. Each joins neighbouring items past a size, so that it stays legible and small.

use std::ops::Range;

use super::axis::{Axis, Unit};
use super::chart::{Block, Chart};
use super::colours::{self, Colour};
use crate::analysis::table::Table;
use crate::model::Nanos;
use crate::text::shorten;

pub const ROW_HEIGHT: u32 = 24;
/// Half a bar's thickness, where neighbouring bars are 1 apart.
pub const HALF_BAR: f64 = 0.37;
/// More items than this are drawn as columns, not rows.
pub const MOST_ROWS: usize = 16;
const PLOT_HEIGHT: u32 = 200;
const MOST_COLUMNS: usize = 128;
const HEAT_MAP_ROWS: usize = 32;
const HEAT_MAP_COLUMNS: usize = 64;
const LONGEST_NAME: usize = 52;

/// How the values of joined items become one.
#[derive(Clone, Copy)]
pub enum Join {
    Mean,
    Max,
}

impl Join {
    fn of(self, values: impl Iterator<Item = f64>) -> Option<f64> {
        let values: Vec<f64> = values.collect();
        match self {
            _ if values.is_empty() => None,
            Self::Mean => Some(values.iter().sum::<f64>() / values.len() as f64),
            Self::Max => values.into_iter().reduce(f64::max),
        }
    }

    /// `parts` is each axis's groups with the word for its items.
    fn note(self, parts: &[(&[Range<usize>], &str)]) -> Option<String> {
        let mut joined = Vec::new();
        for (groups, items) in parts {
            if groups[0].len() > 1 {
                joined.push(format!("{} {items}", groups[0].len()));
            }
        }
        let word = if let Self::Mean = self { "mean" } else { "largest" };
        (!joined.is_empty())
            .then(|| format!("Each value is the {word} of {}.", joined.join(" by ")))
    }
}

pub struct Series {
    pub name: String,
    pub colour: Colour,
    /// The items that it has a value for, ascending, each with that value.
    pub values: Vec<(usize, f64)>,
}

impl Series {
    pub fn of_times(name: &str, colour: Colour, times: impl Iterator<Item = Nanos>) -> Self {
        let values = times.map(|time| time.get() as f64).enumerate().collect();
        Self { name: name.into(), colour, values }
    }

    fn joined(&self, items: &Range<usize>, join: Join) -> Option<f64> {
        let from = self.values.partition_point(|(item, _)| *item < items.start);
        let within = self.values[from..].iter().take_while(|(item, _)| *item < items.end);
        join.of(within.map(|(_, value)| *value))
    }
}

/// What a chart has a bar or a column for. There must be at least one.
pub struct Items {
    /// What several of them are called.
    pub plural: &'static str,
    pub labels: Vec<String>,
    /// The one that a finding names. Its own figures are given even if it is joined with others.
    pub named: Option<usize>,
}

fn groups(count: usize, most: usize) -> Vec<Range<usize>> {
    let size = count.div_ceil(most).max(1);
    (0..count).step_by(size).map(|start| start..count.min(start + size)).collect()
}

fn first_labels(labels: &[String], groups: &[Range<usize>]) -> Vec<String> {
    groups.iter().map(|group| labels[group.start].clone()).collect()
}

fn group_name(labels: &[String], group: &Range<usize>) -> String {
    let name = |index: usize| shorten(&labels[index], LONGEST_NAME);
    if group.len() == 1 {
        name(group.start)
    } else {
        format!("{} to {}", name(group.start), name(group.end - 1))
    }
}

/// One row of [`labelled_bars`].
pub struct Bar {
    pub name: String,
    pub value: f64,
    pub colour: Colour,
    /// It stands at the bar's end.
    pub label: String,
}

/// For a few values, each of which can be read off the chart. There must be at least one.
pub fn labelled_bars(title: &str, unit: Unit, bars: Vec<Bar>) -> Chart {
    let largest = bars.iter().map(|bar| bar.value).fold(0.0, f64::max);
    let mut chart = Chart {
        title: title.into(),
        notes: Vec::new(),
        x: Axis::amount("", unit, largest),
        y: Axis::rows(bars.iter().map(|bar| bar.name.clone()).collect()),
        height: ROW_HEIGHT * bars.len() as u32,
        blocks: Vec::new(),
        labels: Vec::new(),
        legend: Vec::new(),
        values: None,
    };
    for (row, Bar { name, value, colour, label }) in bars.into_iter().enumerate() {
        let y = -(row as f64);
        let corners = [(0.0, y - HALF_BAR), (value, y + HALF_BAR)];
        chart.blocks.push(Block {
            corners,
            colour,
            text: format!("{} {}", shorten(&name, LONGEST_NAME), unit.text(value)),
        });
        chart.labels.push(((value, y), label));
    }
    chart
}

/// One stacked bar of times for each item.
pub fn bars(title: &str, items: &Items, series: &[Series], join: Join) -> Chart {
    let unit = Unit::Nanoseconds;
    let groups = groups(items.labels.len(), MOST_COLUMNS);
    let as_rows = items.labels.len() <= MOST_ROWS;
    let mut blocks = Vec::new();
    let mut labels = Vec::new();
    let mut largest = 0.0f64;
    for (place, group) in groups.iter().enumerate() {
        let point = |along: f64, across: f64| {
            if as_rows { (along, across - place as f64) } else { (across + place as f64, along) }
        };
        let mut sum = 0.0;
        for series in series {
            let value = series.joined(group, join).unwrap_or(0.0);
            if value > 0.0 {
                let name = group_name(&items.labels, group);
                blocks.push(Block {
                    corners: [point(sum, -HALF_BAR), point(sum + value, HALF_BAR)],
                    colour: series.colour,
                    text: format!("{name}, {}: {}", series.name, unit.text(value)),
                });
                sum += value;
            }
        }
        if as_rows {
            labels.push((point(sum, 0.0), unit.text(sum)));
        }
        largest = largest.max(sum);
    }

    let amounts = Axis::amount("", unit, largest);
    let names = first_labels(&items.labels, &groups);
    let (x, y, height) = if as_rows {
        (amounts, Axis::rows(names), ROW_HEIGHT * groups.len() as u32)
    } else {
        (Axis::columns("", names), amounts, PLOT_HEIGHT)
    };
    let mut notes: Vec<String> = join.note(&[(&groups, items.plural)]).into_iter().collect();
    if let Some(named) = items.named
        && !as_rows
    {
        notes.push(about_item(&items.labels, named, series));
    }
    let mut chart = Chart {
        title: title.into(),
        notes,
        x,
        y,
        height,
        blocks,
        labels,
        legend: Vec::new(),
        values: None,
    };
    if series.len() > 1 {
        chart.legend = series.iter().map(|series| (series.name.clone(), series.colour)).collect();
    }
    if series.len() > 1 || !as_rows {
        let mut table =
            Table::of("The values", &groups).with("", |group| group_name(&items.labels, group));
        for series in series {
            table = unit.add_column(table, &series.name, |group| series.joined(group, join));
        }
        chart.values = Some(table.finish());
    }
    chart
}

fn about_item(labels: &[String], item: usize, series: &[Series]) -> String {
    let mut parts = Vec::new();
    for series in series {
        if let Some(value) = series.joined(&(item..item + 1), Join::Max) {
            parts.push(format!("{} {}", series.name, Unit::Nanoseconds.text(value)));
        }
    }
    format!("For {}: {}.", labels[item], parts.join(", "))
}

/// A row of rates for each series. `None` if there is not one value.
pub fn heat_map(title: &str, axis: &str, items: &Items, series: &[Series]) -> Option<Chart> {
    let unit = Unit::GigabytesPerSecond;
    let rows = groups(series.len(), HEAT_MAP_ROWS);
    let columns = groups(items.labels.len(), HEAT_MAP_COLUMNS);
    let names: Vec<String> = series.iter().map(|series| series.name.clone()).collect();
    let cell = |members: &Range<usize>, group: &Range<usize>| {
        let members = series[members.clone()].iter();
        Join::Mean.of(members.filter_map(|series| series.joined(group, Join::Mean)))
    };
    let cells: Vec<Vec<Option<f64>>> = rows
        .iter()
        .map(|members| columns.iter().map(|group| cell(members, group)).collect())
        .collect();
    let known = |row: usize| cells[row].iter().flatten().copied();
    let most = (0..rows.len()).flat_map(known).reduce(f64::max)?;

    let mut blocks = Vec::new();
    for (row, members) in rows.iter().enumerate() {
        for (column, group) in columns.iter().enumerate() {
            let Some(value) = cells[row][column] else { continue };
            let x = column as f64;
            let y = -(row as f64);
            blocks.push(Block {
                corners: [(x - 0.5, y - 0.45), (x + 0.5, y + 0.45)],
                colour: colours::faded(if most > 0.0 { value / most } else { 0.0 }),
                text: format!(
                    "{}, {}: {}",
                    group_name(&names, members),
                    group_name(&items.labels, group),
                    unit.text(value)
                ),
            });
        }
    }
    let table = Table::of("The values of each row, in GB/s", 0..rows.len())
        .with("", |row| group_name(&names, &rows[row]));
    let table = unit.add_column(table, "least", |row| known(row).reduce(f64::min));
    let table = unit.add_column(table, "mean", |row| Join::Mean.of(known(row)));
    let table = unit.add_column(table, "largest", |row| Join::Max.of(known(row)));
    Some(Chart {
        title: title.into(),
        notes: Join::Mean.note(&[(&rows, "rows"), (&columns, items.plural)]).into_iter().collect(),
        x: Axis::columns(axis, first_labels(&items.labels, &columns)),
        y: Axis::rows(first_labels(&names, &rows)),
        height: 20 * rows.len() as u32,
        blocks,
        labels: Vec::new(),
        legend: [0.0, 0.5, 1.0]
            .map(|level| (unit.text(most * level), colours::faded(level)))
            .into(),
        values: Some(table.finish()),
    })
}
