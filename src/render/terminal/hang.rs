//! `hang` on a terminal.

use std::io;

use indexmap::IndexMap;

use super::Screen;
use crate::analysis::hang::{HangResult, StuckCall, rank_set};
use crate::analysis::table::Table;

const FRAMES: usize = 8;
const ROWS: usize = 10;

/// One line of the table. Sends and receives of one kind and purpose share one.
#[derive(Default)]
struct Wait {
    waiting: Vec<u32>,
    awaited: Vec<u32>,
}

pub fn write(result: &HangResult, screen: &mut Screen) -> io::Result<()> {
    screen.sentences(&result.findings)?;
    let Some(first) = result.stuck.first() else { return Ok(()) };
    write_call(first, screen)?;

    let mut waits: IndexMap<String, Wait> = IndexMap::new();
    for call in &result.stuck {
        let label = match call.sequence {
            None if !call.description.is_empty() => format!("{} ({})", call.kind, call.description),
            _ => call.label(),
        };
        let wait = waits.entry(label).or_default();
        wait.waiting.extend(&call.waiting);
        wait.awaited.extend(call.waits_for());
    }
    for wait in waits.values_mut() {
        wait.waiting.sort_unstable();
        wait.awaited.sort_unstable();
    }
    let table = Table::of("Who waits for whom", &waits)
        .with("ranks", |(_, wait)| rank_set(&wait.waiting).to_string())
        .with("wait for", |(_, wait)| {
            (!wait.awaited.is_empty()).then(|| rank_set(&wait.awaited).to_string())
        })
        .with("in", |(label, _)| label);
    screen.table(table.finish(), ROWS)
}

fn write_call(call: &StuckCall, screen: &mut Screen) -> io::Result<()> {
    screen.sentences([format!("The stuck call is {}", call.label())])?;
    for (standing, ranks) in [
        ("in it", &call.waiting),
        ("finished", &call.finished),
        ("blocked elsewhere", &call.blocked_elsewhere),
        ("never entered", &call.never_entered),
        ("no dump", &call.no_dump),
    ] {
        if !ranks.is_empty() {
            screen.item(&format!("  {standing:<18} "), &rank_set(ranks).to_string())?;
        }
    }
    if let (Some(rank), false) = (call.waiting.first(), call.stack.is_empty()) {
        screen.item("", &format!("Its stack on rank {rank}, innermost last:"))?;
        for frame in call.stack.iter().take(screen.rows(FRAMES)).rev() {
            screen.frame(frame)?;
        }
    }
    Ok(())
}
