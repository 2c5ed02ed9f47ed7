//! `diff`: what changed between two recordings.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::flags::{CaptureFlag, ForceFlag, ReadingFlags, ResultFlags};
use super::wording::{put_flags, with_flags};
use super::{ThresholdPassed, UsageError, console, is_closed_pipe};
use crate::analysis::Outcome;
use crate::analysis::diff::{self, DiffQuery, DiffResult, Verdict};
use crate::dataset::{Dataset, Selection, Settings};
use crate::model::NumberSet;
use crate::output::{OutputFile, Sink, guard};
use crate::render::diff::notices_of;
use crate::render::report::diff_page;
use crate::render::{csv, terminal, write_json};
use crate::text::percent;

/// Say whether steps got slower or faster between two recordings, and where
#[derive(Args)]
#[command(after_help = "Examples:
  tracebraid diff main/ branch/
  tracebraid diff main/ branch/ --fail-above 10% -o diff.html
  tracebraid diff traces/ traces/ --before-runs 0 --after-runs 1")]
pub struct Diff {
    /// A file, a folder or a quoted glob
    before: PathBuf,
    /// The same, for what is compared to it
    after: PathBuf,
    #[command(flatten)]
    result: ResultFlags,
    /// Which table --csv prints
    #[arg(long, default_value = "changes", requires = "csv")]
    table: TableFlag,
    /// How many operators, kernels and modules are shown to people
    #[arg(long, value_name = "N", default_value = "8")]
    top: NonZeroUsize,
    /// Exit with 3 if steps are slower by more than this, and beyond noise
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    fail_above: Option<f64>,
    /// Write an HTML page to this file too; - prints it in place of the text
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    replace: ForceFlag,
    #[command(flatten)]
    captures: CaptureFlag,
    #[command(flatten)]
    reading: ReadingFlags,
    /// Keep only these steps on both sides
    #[arg(long, value_name = "LIST", help_heading = "Cuts")]
    steps: Option<NumberSet>,
    /// Keep only these runs of BEFORE
    #[arg(long, alias = "before-run", value_name = "LIST", help_heading = "Cuts")]
    before_runs: Option<NumberSet>,
    /// Keep only these runs of AFTER
    #[arg(long, alias = "after-run", value_name = "LIST", help_heading = "Cuts")]
    after_runs: Option<NumberSet>,
    /// Keep only these steps of BEFORE
    #[arg(long, value_name = "LIST", help_heading = "Cuts")]
    before_steps: Option<NumberSet>,
    /// Keep only these steps of AFTER
    #[arg(long, value_name = "LIST", help_heading = "Cuts")]
    after_steps: Option<NumberSet>,
}

/// In the order of the result's tables.
#[derive(Clone, Copy, ValueEnum)]
enum TableFlag {
    Changes,
    Phases,
    Operators,
    Kernels,
    Modules,
}

fn share(text: &str) -> Result<f64, &'static str> {
    // Without the sign, 0.1 could be a tenth or a thousandth.
    match text.strip_suffix('%').map(|number| number.trim().parse::<f64>()) {
        Some(Ok(percent)) if percent.is_finite() && percent >= 0.0 => Ok(percent / 100.0),
        _ => Err("expected a percentage with its sign, such as 10%"),
    }
}

impl Diff {
    pub fn run(self) -> anyhow::Result<()> {
        let prints_page = self.output.as_deref() == Some(Path::new("-"));
        if prints_page && !self.result.is_for_people() {
            return Err(UsageError("-o - and --json or --csv would both print".into()).into());
        }
        let query = DiffQuery { captures: self.captures.load()? };
        let before = self.load(
            "before",
            &self.before,
            self.before_runs.as_ref(),
            self.before_steps.as_ref(),
        )?;
        let after =
            self.load("after", &self.after, self.after_runs.as_ref(), self.after_steps.as_ref())?;
        let mut result = diff::run(&before, &after, &query)?;
        put_flags(&mut result.findings);

        if let Some(output) = &self.output {
            let inputs =
                before.intake.files.iter().chain(&after.intake.files).chain(&query.captures.files);
            guard::refuse_input(output, inputs)?;
            guard::refuse_recording(output, self.replace.force)?;
            let page = diff_page::page(&result, [&before, &after], self.top.get(), with_flags)?;
            let mut sink = Sink::new(OutputFile::create(output)?)?;
            sink.write(page.as_bytes())?;
            sink.finish()?.commit()?;
            tracing::info!("wrote {}", console::name_and_size(output));
        }
        // A reader that stops early, as `head` does, must not open the gate.
        if !prints_page
            && let Err(error) = self.print(&result)
            && !is_closed_pipe(&error)
        {
            return Err(error);
        }
        self.check_gate(&result)
    }

    fn load(
        &self,
        side: &str,
        path: &Path,
        runs: Option<&NumberSet>,
        steps: Option<&NumberSet>,
    ) -> anyhow::Result<Dataset> {
        let shared = self.reading.settings()?;
        let settings = Settings {
            runs: runs.cloned().or(shared.runs.clone()),
            selection: Selection {
                steps: steps.or(self.steps.as_ref()).cloned(),
                ..Selection::default()
            },
            // Both sides wait at once, so neither should hold much.
            answer_share: 1.0,
            ..shared
        };
        let dataset = Dataset::load(&[path.to_owned()], &settings)?;
        console::tell(notices_of(side, &dataset));
        Ok(dataset)
    }

    fn print(&self, result: &DiffResult) -> anyhow::Result<()> {
        console::print(|out| {
            if self.result.json {
                write_json(result, out)
            } else if self.result.csv {
                csv::write_table(&result.tables()[self.table as usize], out)
            } else {
                terminal::diff::write(result, self.top.get(), out)
            }
        })
    }

    fn check_gate(&self, result: &DiffResult) -> anyhow::Result<()> {
        let Some(limit) = self.fail_above else { return Ok(()) };
        for change in result.phases.iter().filter(|change| change.delta_share > limit) {
            let steps =
                change.phase.map_or("steps".into(), |phase| format!("{} steps", phase.label()));
            let text = format!(
                "{steps} are {} slower, and --fail-above allows {}",
                percent(change.delta_share),
                percent(limit)
            );
            if change.verdict == Verdict::Slower {
                return Err(ThresholdPassed(text).into());
            }
            tracing::warn!("{text}; but that cannot be told from noise, so it passes");
        }
        Ok(())
    }
}
