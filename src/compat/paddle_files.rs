//! The two files of Paddle's `profiler_helper_static.py`: B and E events at epoch times.

use serde_json::json;

use crate::error::Result;
use crate::model::{STEP_CATEGORY, StepWindow, Trace};
use crate::output::json_common::{self, Quoted};
use crate::output::{JSON_PIECE_SLICES, Piece, Sink};

const STEPS_TID: usize = 2333;
const STEP_COLOUR: &str = "thread_state_unknown";

#[derive(Clone, Copy, PartialEq)]
pub enum PaddleStyle {
    /// `pipeline_profile.json`: tids are names.
    Chrome,
    /// `pipeline_profile_perfetto.json`: tids are numbers, named by metadata events.
    Perfetto,
}

/// One run of a device's log.
#[derive(Clone, Copy)]
pub struct PaddleRow<'a> {
    pub trace: &'a Trace,
    /// The lane of each job.
    pub lanes: &'a [u16],
    pub machine: Option<u32>,
    pub device: u32,
    /// Its place among the rows of all machines.
    pub number: usize,
}

pub fn write_paddle_profile(
    sink: &mut Sink,
    style: PaddleStyle,
    rows: &[PaddleRow],
    windows: &[StepWindow],
) -> Result<()> {
    let mut names = vec![(STEPS_TID, "STEP".to_owned())];
    let mut spare_tids = STEPS_TID + 1 + rows.iter().map(|row| row.number + 1).max().unwrap_or(0)..;
    let mut plans = Vec::new();
    for row in rows {
        let machine = row.machine.map(|number| format!("(machine:{number})")).unwrap_or_default();
        // The script pairs B and E wrongly where jobs overlap, so those get rows after all others.
        let place = |lane: u16| {
            let suffix =
                if lane == 0 { machine.clone() } else { format!("{machine} (lane {})", lane + 1) };
            let tid = if lane == 0 {
                STEPS_TID + 1 + row.number
            } else {
                spare_tids.next().unwrap_or_default()
            };
            names.push((tid, format!("GPU:{}{suffix}", row.device)));
            let tid = if style == PaddleStyle::Chrome {
                json!(format!("GPU{}{suffix}", row.device))
            } else {
                json!(tid)
            };
            json_common::place(&json!(0), &tid)
        };
        let places: Vec<Vec<u8>> =
            (0..=row.lanes.iter().copied().max().unwrap_or(0)).map(place).collect();
        plans.push((row, Quoted::new(row.trace), places));
    }

    let pieces: Vec<_> = plans
        .iter()
        .flat_map(|plan| {
            Piece::all(plan.0.trace, JSON_PIECE_SLICES).map(move |piece| (plan, piece))
        })
        .collect();
    let pieces: Vec<_> = pieces.iter().enumerate().collect();
    sink.write(b"{\"traceEvents\":[")?;
    sink.write_pieces(&pieces, |&(position, ((row, quoted, places), piece)), out| {
        for index in piece.range.clone() {
            let job = &row.trace.tracks[piece.track].slices[index];
            for (phase, time) in [(b'B', job.start), (b'E', job.end())] {
                quoted.begin_event(
                    phase,
                    (job.category, job.name),
                    &places[usize::from(row.lanes[index])],
                    time,
                    out,
                );
                out.extend_from_slice(row.trace.strings[job.extra_fields].as_bytes());
                out.push(b'}');
            }
        }
        if position == 0 {
            out.remove(0);
        }
    })?;

    let mut rest = String::new();
    let tid = if style == PaddleStyle::Chrome { json!("Step") } else { json!(STEPS_TID) };
    for window in windows {
        for (phase, time) in [('B', window.time.start), ('E', window.time.end)] {
            let name = window.name();
            let time = time.micros_text();
            rest += &format!(
                ",\n{{\"ph\":\"{phase}\",\"cat\":\"{STEP_CATEGORY}\",\"name\":\"{name}\",\"pid\":0,\"tid\":{tid},\"ts\":{time},\"cname\":\"{STEP_COLOUR}\"}}"
            );
        }
    }
    names.sort();
    names.dedup();
    if style == PaddleStyle::Perfetto {
        for (tid, name) in &names {
            let event = json!({"ph": "M", "cat": "__metadata", "name": "thread_name", "pid": 0, "tid": tid, "ts": 0, "args": {"name": name}});
            rest += &format!(",\n{event}");
        }
    }
    sink.write((rest + "\n]}\n").as_bytes())
}
