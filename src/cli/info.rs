//! `info`: what is in the inputs.

use std::path::Path;

use clap::Args;

use super::flags::{Inputs, ResultFlags};
use crate::analysis::info::{self, DiagnosticRow, FileNote, InfoResult};
use crate::pipeline::Job;
use crate::render::{self, text::counted};

/// Say what is in each input, what is wrong with it, and what to do about that
#[derive(Args)]
#[command(
    after_help = "Examples:\n  tracebraid info traces/\n  tracebraid info killed-job.json.gz --json"
)]
pub struct Info {
    #[command(flatten)]
    result: ResultFlags,
    #[command(flatten)]
    inputs: Inputs,
}

impl Info {
    pub fn run(self) -> anyhow::Result<()> {
        let settings = self.inputs.settings()?;
        let mut job = Job::survey(&self.inputs.paths, &settings)?;
        let mut sources = job.map(|trace| Ok(info::analyse(trace)))?;
        sources
            .iter_mut()
            .zip(&job.sources)
            .for_each(|(row, summary)| row.diagnostics = DiagnosticRow::all(&summary.diagnostics));
        let note =
            |path: &Path, reason: String| FileNote { path: path.to_string_lossy().into(), reason };
        let result = InfoResult {
            sources,
            failed: job
                .failures
                .iter()
                .map(|error| note(error.path().unwrap_or("".as_ref()), error.reason()))
                .collect(),
            skipped: job.skipped.iter().map(|file| note(&file.path, file.reason.clone())).collect(),
            warnings: job.warnings,
        };
        self.result.print(&result, render::info::write_text, render::info::write_csv)?;
        match &job.failures[..] {
            [first, ..] if !settings.keep_going => anyhow::bail!(
                "{} could not be read; the first is {first}",
                counted(job.failures.len(), "input")
            ),
            _ if result.sources.is_empty() => anyhow::bail!("no trace with events was found"),
            _ => Ok(()),
        }
    }
}
