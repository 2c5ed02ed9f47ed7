//! `steps`: where each step's time goes.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::flags::{ResultFlags, Selection};
use super::{UsageError, console};
use crate::analysis::rules::Rules;
use crate::analysis::steps::{self, StepsQuery, StepsResult};
use crate::error::InFile;
use crate::pipeline::Job;
use crate::{input, render};

/// Show where each step's time goes
#[derive(Args)]
#[command(after_help = "Examples:
  tracebraid steps traces/
  tracebraid steps decode.json.gz --graph-launches 2 --assign start --trim --rules moe-decode --sequence 3
  tracebraid steps traces/ --rules my-rules.toml --csv")]
pub struct Steps {
    #[command(flatten)]
    result: ResultFlags,
    #[command(flatten)]
    categories: StepFlags,
    /// List the kernels of the Nth analysed step, from 0
    #[arg(long, value_name = "N")]
    sequence: Option<usize>,
    /// How many top kernels to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    #[command(flatten)]
    selection: Selection,
}

/// What `steps` and `report` share.
#[derive(Args)]
pub struct StepFlags {
    /// Kernel categories: default, moe-decode, or a TOML file
    #[arg(long, value_name = "PRESET|FILE", default_value = "default")]
    pub rules: PathBuf,
    /// Which step GPU work belongs to
    #[arg(long, value_name = "BY", default_value = "launch")]
    assign: Assign,
    /// Drop the steps without GPU work, then the first and the last
    #[arg(long)]
    trim: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Assign {
    /// The step that launched it
    Launch,
    /// The step in which it starts
    Start,
}

impl StepFlags {
    pub fn load(&self, selection: &Selection) -> anyhow::Result<Job> {
        let mut settings = selection.settings()?;
        settings.cut.by_start = self.assign == Assign::Start;
        let mut job = Job::load(&selection.inputs.paths, &settings)?;
        if settings.ranks.is_some() && job.sources.iter().any(|summary| summary.has_jobs) {
            job.warnings
                .push("with --ranks, bubbles are measured against the chosen stages alone".into());
        }
        Ok(job)
    }

    pub fn query(&self, sequence: Option<usize>, top: usize) -> anyhow::Result<StepsQuery> {
        Ok(StepsQuery {
            rules: read_rules(&self.rules)?,
            by_start: self.assign == Assign::Start,
            trim: self.trim,
            sequence,
            top,
        })
    }
}

fn read_rules(name: &Path) -> anyhow::Result<Rules> {
    if let Some(preset) = name.to_str().and_then(Rules::preset) {
        return Ok(preset);
    }
    if !name.exists() {
        return Err(UsageError(format!(
            "--rules {}: neither a file nor a preset ({})",
            name.display(),
            Rules::preset_names()
        ))
        .into());
    }
    Ok(Rules::parse(&input::read_small_text(name)?).in_file(name)?)
}

impl Steps {
    pub fn run(self) -> anyhow::Result<()> {
        let query = self.categories.query(self.sequence, self.top)?;
        let mut job = self.categories.load(&self.selection)?;
        let result = StepsResult { sources: job.map(|trace| steps::analyse(trace, &query))? };
        console::tell_about(&job);
        if self.result.json || self.result.csv {
            console::tell(render::notices::about_missing(
                result.sources.iter().map(|source| (&source.path, &source.missing)),
            ));
        }
        self.result.print(&result, render::steps::write_tables, render::steps::write_csv)
    }
}
