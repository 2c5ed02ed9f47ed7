//! One step of a pipeline, stage by stage.

use super::axis::{Axis, Unit};
use super::chart::{Block, Chart};
use super::colours::JOB_TYPES;
use super::figures::{HALF_BAR, ROW_HEIGHT};
use crate::analysis::report::Stage;
use crate::analysis::steps::findings::largest_first;
use crate::analysis::table::{Share, Table};
use crate::model::Nanos;
use crate::text::{counted, name, shorten};

const MOST_STAGES: usize = 32;
const MOST_JOBS: usize = 4000;

pub fn pipeline(number: u64, stages: &[Stage]) -> Chart {
    let shown = choose_stages(stages);
    let jobs = || stages.iter().flat_map(|stage| &stage.jobs);
    let end = jobs().map(|job| job.time.end).max().unwrap_or_default().get() as f64;
    let types = largest_first(jobs().map(|job| (job.category.as_str(), job.time.length())));
    let last_colour = JOB_TYPES.len() - 1;
    // About a pixel, which keeps neighbouring jobs apart.
    let gap = end / 700.0;
    let mut blocks = Vec::new();
    for (row, stage) in shown.iter().enumerate() {
        for job in stage.jobs.iter().take(MOST_JOBS) {
            let start = job.time.start.get() as f64;
            let mut end = job.time.end.get() as f64;
            if end - start > 3.0 * gap {
                end -= gap;
            }
            let place = types.get_index_of(job.category.as_str()).expect("all types are summed");
            let y = -(row as f64);
            blocks.push(Block {
                corners: [(start, y - HALF_BAR), (end, y + HALF_BAR)],
                colour: JOB_TYPES[place.min(last_colour)],
                text: format!(
                    "{}: {}, from {}",
                    shorten(&name(&job.name), 40),
                    job.time.length().rounded(),
                    job.time.start.rounded()
                ),
            });
        }
    }

    let mut legend: Vec<_> = types.keys().map(|job_type| name(job_type)).zip(JOB_TYPES).collect();
    if types.len() > JOB_TYPES.len() {
        legend[last_colour].0 = "other jobs".into();
    }
    let mut notes = vec!["Where a row is empty, its stage is idle.".to_owned()];
    if shown.len() < stages.len() {
        notes.push(format!("This shows {} of {}.", shown.len(), counted(stages.len(), "stage")));
    }
    if shown.iter().any(|stage| stage.jobs.len() > MOST_JOBS) {
        notes.push(format!("Only the first {} of a stage are drawn.", counted(MOST_JOBS, "job")));
    }
    let whole: Nanos = types.values().copied().sum();
    let values =
        Table::of("The largest job types of this step, over all stages", types.iter().take(8))
            .with("time", |(_, time)| *time)
            .with("share", |(_, time)| Share(time.share_of(whole)))
            .with("type", |(job_type, _)| *job_type);
    Chart {
        title: format!("The jobs of step {number}"),
        notes,
        x: Axis::amount("from the step's start", Unit::Nanoseconds, end),
        y: Axis::rows(shown.iter().map(|stage| name(&stage.label)).collect()),
        height: ROW_HEIGHT * shown.len() as u32,
        blocks,
        labels: Vec::new(),
        legend,
        values: Some(values.finish()),
    }
}

/// Evenly spread ones, and the one with the largest bubble, which a finding names.
fn choose_stages(stages: &[Stage]) -> Vec<&Stage> {
    let jobs: usize = stages.iter().map(|stage| stage.jobs.len()).sum();
    let every = stages.len().div_ceil(MOST_STAGES).max(jobs.div_ceil(MOST_JOBS));
    let worst = (0..stages.len()).max_by(|&a, &b| stages[a].bubble.total_cmp(&stages[b].bubble));
    let mut shown = Vec::new();
    for (place, stage) in stages.iter().enumerate() {
        if place % every == 0 || Some(place) == worst {
            shown.push(stage);
        }
    }
    shown
}
