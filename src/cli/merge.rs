//! `merge`: all inputs on one timeline.

use std::path::PathBuf;

use clap::Args;

use super::console;
use super::flags::TimelineFlags;
use crate::output::Format;
use crate::pipeline::Job;

/// Put all inputs on one timeline
#[derive(Args)]
#[command(after_help = "Examples:
  tracebraid merge traces/ -o job.pftrace
  tracebraid merge 'traces/*.json.gz' --steps 551-552 --ranks 0,4-7 -o cut.json.gz
  tracebraid merge host1/ host2/ --align collectives -o aligned.pftrace")]
pub struct Merge {
    /// The file to write, or -. Without --format, .pftrace is protobuf and all else Perfetto JSON; .gz compresses
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    timeline: TimelineFlags,
}

impl Merge {
    pub fn run(self) -> anyhow::Result<()> {
        let mut job = Job::load(self.timeline.paths(), &self.timeline.settings()?)?;
        let written = job.write(
            &self.output,
            self.timeline.format().unwrap_or(Format::for_path(&self.output)),
        )?;
        console::tell_about(&job);
        console::tell_written(&job, &self.output, written);
        Ok(())
    }
}
