//! `report`: one page with all that the inputs support.

use std::path::PathBuf;

use clap::Args;

use super::console;
use super::flags::Selection;
use super::steps::StepFlags;
use crate::analysis::collectives;
use crate::analysis::report::{self, ReportQuery};
use crate::output::{OutputFile, Sink};
use crate::render::{self, notices};

/// Write one self-contained HTML page of findings and charts
#[derive(Args)]
#[command(
    after_help = "Examples:\n  tracebraid report traces/ -o report.html\n  tracebraid report npkit_dump/ --event NET_SEND -o report.html"
)]
pub struct Report {
    /// The file to write, or -
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    categories: StepFlags,
    /// Give backward kernels to the module of their forward operator
    #[arg(long)]
    backward: bool,
    /// The NPKit event to chart [default: the two that move the most bytes]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

impl Report {
    pub fn run(self) -> anyhow::Result<()> {
        const TOP_KERNELS: usize = 10;
        let steps = self.categories.query(None, TOP_KERNELS)?;
        let mut job = self.categories.load(&self.selection)?;
        job.add_input(&self.categories.rules);
        job.refuse_to_overwrite(&self.output)?;
        let mut sink = Sink::new(OutputFile::create(&self.output)?)?;

        let shown = |step: &_| job.cut.shows_step(step, job.origin);
        let query = ReportQuery::new(
            steps,
            self.backward,
            self.event.clone(),
            &job.sources,
            job.origin,
            shown,
        );
        let parts = job.map(|trace| report::analyse(trace, &query))?;
        let collectives = collectives::analyse(&job.sources, job.origin, |source, call| {
            job.keeps_collective(source, call)
        });
        let report = report::combine(parts, &query, collectives);
        if let Some(event) = self.event.filter(|_| report.bandwidth.is_empty()) {
            anyhow::bail!("there is no NPKit span of {event}; `bandwidth` lists the events");
        }

        let page = render::report::page(&report, &job.sources, notices::about_job(&job))?;
        sink.write(page.as_bytes())?;
        sink.finish()?.commit()?;
        console::tell_about(&job);
        tracing::info!("wrote {}", console::name_and_size(&self.output));
        Ok(())
    }
}
