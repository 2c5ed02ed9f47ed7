//! The critical path and the findings, as slices for the top of a timeline.

use serde_json::json;

use super::{WhyResult, analyse};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::model::{Explanation, Interval, Nanos, Note, NoteRow, Target};
use crate::text::{or_dash, word};

pub fn explain(dataset: &Dataset) -> Result<Explanation> {
    let WhyResult { runs, steps, .. } = analyse(dataset)?;
    let mut finding_rows: Vec<Vec<Note>> = Vec::new();
    let mut path_rows: Vec<Vec<Note>> = Vec::new();
    for (run, steps) in runs.iter().zip(steps.chunk_by(|a, b| a.run == b.run)) {
        let mut segments = Vec::new();
        for step in steps {
            // Clocks that disagree could put the first step before the timeline's start.
            let mut start = dataset.origin + step.start_us.max(Nanos::ZERO);
            start = segments.last().map_or(start, |last: &Note| start.max(last.time.end));
            for segment in &step.path {
                let what = if segment.name.is_empty() {
                    word(segment.kind)
                } else {
                    segment.name.to_string()
                };
                let time = Interval { start, end: start + segment.time_us };
                segments.push(Note {
                    name: format!("rank {}: {what}", or_dash(segment.rank)),
                    args: json!({"step": step.number, "rank": segment.rank, "kind": segment.kind})
                        .to_string(),
                    time,
                    target: segment.event.map(|event| Target {
                        source: event.source,
                        slice: event.slice,
                        is_later: event.start >= start,
                    }),
                });
                start = time.end;
            }
        }
        let Some(time) = segments.iter().map(|note| note.time).reduce(Interval::hull) else {
            continue;
        };
        put_on_a_free_row(&mut path_rows, segments);
        for finding in &run.findings {
            let note = Note {
                name: finding.clone(),
                args: json!({"run": run.run}).to_string(),
                time,
                target: None,
            };
            put_on_a_free_row(&mut finding_rows, vec![note]);
        }
    }
    let findings = finding_rows.into_iter().map(|notes| NoteRow { name: "Findings", notes });
    let paths = path_rows.into_iter().map(|notes| NoteRow { name: "Critical path", notes });
    Ok(Explanation { rows: findings.chain(paths).collect() })
}

/// `notes` are in order, and there is at least one.
fn put_on_a_free_row(rows: &mut Vec<Vec<Note>>, notes: Vec<Note>) {
    let is_free =
        |row: &&mut Vec<Note>| row.last().is_none_or(|last| last.time.end <= notes[0].time.start);
    match rows.iter_mut().find(is_free) {
        Some(row) => row.extend(notes),
        None => rows.push(notes),
    }
}
