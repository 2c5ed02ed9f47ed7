//! `layers` in the layout of vLLM's tables.

use std::io::{self, Write};

use super::grid::terminal_width;
use crate::analysis::layers::{LayersResult, Node, Profile, describe_coverage};
use crate::model::Nanos;
use crate::text::{printable, shorten};

const NUMBER_WIDTH: usize = 12;
const SEPARATOR: &str = " | ";

#[derive(Clone, Copy)]
pub struct Style {
    /// The table of every call, rather than the summary.
    pub calls: bool,
    pub name_width: Option<usize>,
    pub trace_width: Option<usize>,
}

enum Field<'a> {
    Text(&'a str),
    Number(f64),
}

impl Style {
    /// vLLM's widths, narrowed if the terminal is.
    fn columns(self) -> Vec<(&'static str, usize)> {
        let room =
            |numbers: usize, most: usize| terminal_width().saturating_sub(numbers).clamp(24, most);
        let number = |name| (name, NUMBER_WIDTH);
        if self.calls {
            let half = room(48, 120) / 2;
            let (name, trace) = (self.name_width.unwrap_or(half), self.trace_width.unwrap_or(half));
            vec![
                ("name", name),
                number("cpu_time_us"),
                number("cuda_time_us"),
                number("pct_cuda_time"),
                ("trace", trace),
            ]
        } else {
            vec![
                ("name", self.name_width.unwrap_or(room(48, 80))),
                number("cuda_time_us"),
                number("pct_cuda_time"),
                ("invocations", 15),
            ]
        }
    }
}

pub fn write(result: &LayersResult, style: Style, out: &mut dyn Write) -> io::Result<()> {
    if let LayersResult::ByStep(document) = result {
        for (phase, profile) in &document.phases {
            writeln!(out, "== {phase} ==\n")?;
            write_table(profile, style, out)?;
            writeln!(out)?;
        }
    }
    let sources = result.sources();
    for source in sources {
        if sources.len() > 1 {
            writeln!(out, "== {}: {} ==\n", printable(&source.label), printable(&source.path))?;
        }
        write_table(&source.profile, style, out)?;
        writeln!(out)?;
        describe_coverage(&source.coverage).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        source.missing.iter().try_for_each(|advice| writeln!(out, "This source has {advice}."))?;
        writeln!(out)?;
    }
    Ok(())
}

/// Rows without GPU time are hidden, unless there is no GPU time at all.
fn write_table(profile: &Profile, style: Style, out: &mut dyn Write) -> io::Result<()> {
    let columns = style.columns();
    let line = |fields: &[Field]| {
        let cell = |(field, &(_, width)): (&Field, &(&str, usize))| match field {
            Field::Text(text) => format!("{:<width$}", shorten(&printable(text), width)),
            Field::Number(number) => format!("{number:>width$.2}"),
        };
        fields.iter().zip(&columns).map(cell).collect::<Vec<_>>().join(SEPARATOR)
    };
    let header = line(&columns.iter().map(|(name, _)| Field::Text(name)).collect::<Vec<_>>());
    writeln!(out, "{}\n{}", header.trim_end(), "=".repeat(header.len()))?;

    let has_gpu_time =
        profile.summary_stats.iter().any(|root| root.entry.cuda_time_us > Nanos::ZERO);
    let mut row = |depth: usize, name: &str, gpu_time: Nanos, rest: [Option<Field>; 4]| {
        let name = if depth == 0 { name.into() } else { format!("|{} {name}", "-".repeat(depth)) };
        let fields: Vec<Field> =
            [Field::Text(&name)].into_iter().chain(rest.into_iter().flatten()).collect();
        if gpu_time > Nanos::ZERO || !has_gpu_time {
            writeln!(out, "{}", line(&fields).trim_end())
        } else {
            Ok(())
        }
    };
    let (number, time) = (
        |value: f64| Some(Field::Number(value)),
        |value: Nanos| Some(Field::Number(value.as_micros())),
    );
    if style.calls {
        Node::flatten(&profile.model_stats).into_iter().try_for_each(|(depth, call)| {
            row(
                depth,
                &call.name,
                call.cuda_time_us,
                [
                    time(call.cpu_time_us),
                    time(call.cuda_time_us),
                    number(call.pct_cuda_time),
                    Some(Field::Text(&call.trace)),
                ],
            )
        })
    } else {
        Node::flatten(&profile.summary_stats).into_iter().try_for_each(|(depth, sum)| {
            row(
                depth,
                &sum.name,
                sum.cuda_time_us,
                [
                    time(sum.cuda_time_us),
                    number(sum.pct_cuda_time),
                    number(sum.invocations as f64),
                    None,
                ],
            )
        })
    }
}
