//! `layers`: which module costs what.

use std::num::NonZeroUsize;

use clap::{Args, ValueEnum, value_parser};

use super::flags::{CaptureFlag, DatasetFlags, ResultFlags};
use super::{UsageError, console};
use crate::analysis::Outcome;
use crate::analysis::layers::{self, LayersQuery};
use crate::render::terminal::layers::{self as terminal, Style};
use crate::render::{csv, write_json};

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
    captures: CaptureFlag,
    #[command(flatten)]
    dataset: DatasetFlags,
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
        let query = LayersQuery {
            backward: self.backward,
            with_calls: style.calls || self.result.json,
            depth: self.depth.map(NonZeroUsize::get),
            by_step: self.by_step,
            context: self.context,
            captures: self.captures.load()?,
        };
        let dataset = self.dataset.load()?;
        if self.by_step && dataset.sources.len() > 1 {
            return Err(UsageError(layers::ONE_TRACE.into()).into());
        }
        let result = layers::run(&dataset, &query)?;

        // Tables for people say this themselves, but vLLM's forms have no place for it.
        if self.by_step || !self.result.is_for_people() {
            console::tell(result.notices());
            for line in result.findings() {
                tracing::info!("{line}");
            }
        }
        console::print(|out| {
            if self.result.csv {
                let name = if style.calls { "calls" } else { "summary" };
                let table = result.tables().into_iter().find(|table| table.name() == name);
                csv::write_table(&table.expect("there are both tables"), out)
            } else if self.result.json || (self.by_step && self.table.is_none()) {
                write_json(&result, out)
            } else {
                terminal::write(&result, style, out)
            }
        })
    }
}
