//! `layers`: which module costs what.

use std::io::Write;
use std::num::NonZeroUsize;

use clap::{Args, ValueEnum, value_parser};

use super::flags::{ResultFlags, Selection};
use super::{UsageError, console};
use crate::analysis::lack;
use crate::analysis::layers::{self, LayersQuery, LayersResult, SourceLayers};
use crate::model::Nanos;
use crate::pipeline::Job;
use crate::render::csv::Cell;
use crate::render::layers::{Style, describe_coverage, write_csv, write_table, write_tables};
use crate::render::{notices, write_json};

/// Show GPU time by module, as vLLM's layerwise profile does
#[derive(Args)]
#[command(after_help = "Examples:
  tracebraid layers trace.json.gz --depth 4
  tracebraid layers training.json.gz --backward --table model
  tracebraid layers vllm.json.gz --by-step --context model=Qwen3-8B > profile.json")]
pub struct Layers {
    #[command(flatten)]
    result: ResultFlags,
    /// Which table to print
    #[arg(long)]
    table: Option<TableFlag>,
    /// Give backward kernels to the module of their forward operator
    #[arg(long)]
    backward: bool,
    /// Show only this many levels
    #[arg(long, value_name = "N")]
    depth: Option<NonZeroUsize>,
    /// The width of the name column [default: fits the terminal]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(4..))]
    name_width: Option<u16>,
    /// The width of the trace column [default: fits the terminal]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(4..))]
    trace_width: Option<u16>,
    /// Print the JSON of context, prefill and decode_N that vLLM's tools read; with --table or --csv, each phase's table
    #[arg(long)]
    by_step: bool,
    /// Add to that context what a trace does not record, such as model=NAME
    #[arg(long, value_name = "KEY=VALUE", requires = "by_step", value_parser = key_and_value)]
    context: Vec<(String, String)>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TableFlag {
    /// Calls of one name path merged (the default)
    Summary,
    /// Every call, with the operators behind each kernel
    Model,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

impl Layers {
    pub fn run(self) -> anyhow::Result<()> {
        let style = Style {
            calls: self.table == Some(TableFlag::Model),
            name_width: self.name_width.map(usize::from),
            trace_width: self.trace_width.map(usize::from),
        };
        let with_calls = style.calls || self.result.json || self.by_step;
        let query = LayersQuery {
            backward: self.backward,
            with_calls,
            depth: self.depth.map(NonZeroUsize::get),
        };
        let mut job = self.selection.load()?;
        if self.by_step {
            return self.print_by_step(job, query, style);
        }
        let sources = job.map(|trace| layers::analyse(trace, query))?;
        console::tell_about(&job);
        if sources.iter().all(|source| source.profile.summary_stats.is_empty()) {
            let replays =
                sources.iter().any(|source| source.coverage.graph_replays_us > Nanos::ZERO);
            anyhow::ensure!(
                !job.sources[0].has_jobs,
                "{} has pipeline jobs, not module calls; `steps` shows their times",
                sources[0].path
            );
            let hint = if replays {
                "; modules inside graph replays show only in an eager run"
            } else {
                ""
            };
            anyhow::bail!(
                "{} has {}{hint}",
                sources[0].path,
                lack(layers::NO_MODULES, job.cut.cuts_time())
            );
        }
        if !self.result.json && !self.result.csv {
            return console::print(|out| write_tables(&sources, style, out));
        }
        console::tell(notices::about_missing(
            sources.iter().map(|source| (&source.path, &source.missing)),
        ));
        if let [source] = &sources[..] {
            describe_coverage(&source.coverage).iter().for_each(|line| tracing::info!("{line}"));
        }
        console::print(|out| self.write_data(sources, style, out))
    }

    fn write_data(
        &self,
        mut sources: Vec<SourceLayers>,
        style: Style,
        out: &mut dyn Write,
    ) -> std::io::Result<()> {
        match (sources.len(), self.result.csv) {
            (1, true) => {
                write_csv([(&sources[0].profile, Vec::new())].into_iter(), "", style.calls, out)
            }
            (_, true) => {
                let profiles = sources
                    .iter()
                    .map(|source| (&source.profile, vec![&source.path as &dyn Cell, &source.rank]));
                write_csv(profiles, ",path,rank", style.calls, out)
            }
            (1, false) => write_json(&LayersResult::One(sources.remove(0).profile), out),
            (_, false) => write_json(&LayersResult::Many { sources }, out),
        }
    }

    fn print_by_step(&self, mut job: Job, query: LayersQuery, style: Style) -> anyhow::Result<()> {
        if job.sources.len() > 1 {
            return Err(UsageError(
                "--by-step describes one trace; name one file, or choose a rank with --ranks"
                    .into(),
            )
            .into());
        }
        let document =
            job.map(|trace| layers::analyse_by_step(trace, query, &self.context))?.remove(0);
        console::tell_about(&job);
        if document.left_out > Nanos::ZERO {
            tracing::info!(
                "{} of GPU time is under no module of a prefill or decode step",
                document.left_out
            );
        }
        if document.phases.len() == 1 || document.phases[0].summary_stats.is_empty() {
            tracing::warn!(
                "vLLM's plot tool needs both prefill and decode steps, and this trace has only one kind"
            );
        }
        console::print(|out| {
            if self.result.csv {
                write_csv(
                    document
                        .phases
                        .iter()
                        .map(|(phase, profile)| (profile, vec![phase as &dyn Cell])),
                    ",phase",
                    style.calls,
                    out,
                )
            } else if self.table.is_some() && !self.result.json {
                document.phases.iter().try_for_each(|(phase, profile)| {
                    writeln!(out, "== {phase} ==\n")
                        .and_then(|()| write_table(profile, style, out))
                        .and_then(|()| writeln!(out))
                })
            } else {
                write_json(&LayersResult::ByStep(document), out)
            }
        })
    }
}
