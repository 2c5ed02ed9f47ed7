//! `info` on a terminal.

use std::io::{self, Write};

use super::grid::Grid;
use crate::analysis::info::{InfoResult, SourceInfo, runs_table};
use crate::model::NumberSet;
use crate::model::{Diagnostic, Nanos, RankOrigin};
use crate::text::{counted, grouped, printable, word};

pub fn write(result: &InfoResult, out: &mut dyn Write) -> io::Result<()> {
    let has_runs = result.runs.len() > 1;
    if has_runs {
        writeln!(out, "{}", Grid::in_micros(runs_table(&result.runs)))?;
    }
    for source in &result.sources {
        writeln!(out, "{}", printable(&source.path))?;
        if has_runs {
            writeln!(out, "  {:<9} {}", "run", source.run)?;
        }
        facts(source)
            .iter()
            .try_for_each(|(name, value)| writeln!(out, "  {name:<9} {}", printable(value)))?;
        writeln!(out)?;
    }
    for (title, files) in [("Could not be read", &result.failed), ("Skipped", &result.skipped)] {
        if !files.is_empty() {
            writeln!(out, "{title}")?;
            files.iter().try_for_each(|file| {
                writeln!(out, "  {}: {}", printable(&file.path), printable(&file.reason))
            })?;
            writeln!(out)?;
        }
    }
    result
        .warnings
        .iter()
        .try_for_each(|warning| writeln!(out, "Note that {}.", printable(warning)))
}

fn facts(source: &SourceInfo) -> Vec<(String, String)> {
    let origin = match source.rank_from {
        RankOrigin::Trace => "from the trace",
        RankOrigin::FileName => "from the file's name",
        RankOrigin::Order => "from the order of the inputs; put rankN in the file's name to set it",
        RankOrigin::NotARank => "a front end",
    };
    let world = source.world_size.map(|size| format!(" of {size}")).unwrap_or_default();
    let events: Vec<String> = source
        .events
        .iter()
        .map(|(kind, &count)| format!("{} {kind}", grouped(count as u64)))
        .collect();
    let mut numbers = source.steps.clone();
    numbers.sort_unstable();
    let yes_or_no = |recorded| if recorded { "recorded" } else { "not recorded" };
    let known = [
        ("format", Some(source.format.clone())),
        (
            "rank",
            Some(format!(
                "{}{world} ({origin})",
                source.rank.map_or("none".into(), |rank| rank.to_string())
            )),
        ),
        ("host", source.host.clone()),
        ("devices", (!source.devices.is_empty()).then(|| source.devices.join(", "))),
        (
            "time",
            Some(format!(
                "{}, from {} to {} us",
                source.end_us - source.start_us,
                source.start_us.micros_text(),
                source.end_us.micros_text()
            )),
        ),
        ("offset", (source.offset_us != Nanos::ZERO).then(|| source.offset_us.to_string())),
        ("events", Some(events.join(", "))),
        (
            "arrows",
            Some(format!(
                "{} from launches, {} others",
                grouped(source.launch_arrows as u64),
                grouped(source.other_arrows as u64)
            )),
        ),
        (
            "steps",
            Some(if numbers.is_empty() {
                "none".into()
            } else {
                format!("{}: {}", counted(numbers.len(), "step"), NumberSet::of(numbers))
            }),
        ),
        ("stacks", Some(yes_or_no(source.has_stacks).into())),
        ("shapes", Some(yes_or_no(source.has_shapes).into())),
        ("note", source.remark.clone()),
    ];
    let mut facts: Vec<_> =
        known.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    for row in &source.diagnostics {
        facts.push((
            word(row.severity),
            Diagnostic { count: row.count, first: row.first }.after(&row.description),
        ));
        facts.push((String::new(), row.advice.clone()));
    }
    facts.extend(source.missing.iter().map(|advice| ("missing".into(), advice.clone())));
    facts
}
