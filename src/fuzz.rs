//! Entry points for `cargo fuzz`. They exist only in its builds, and are not promised.

use std::path::Path;

use crate::analysis::rules::Rules;
use crate::analysis::{bandwidth, collectives, info, layers, steps};
use crate::model::Nanos;
use crate::output::Format;
use crate::pipeline::{Job, Settings};

/// Reads `files` as a folder, analyses it, and writes it in the format that `choice` picks.
/// JSON output must be valid.
pub fn exercise(files: &[(&str, &[u8])], choice: u8) {
    let folder = tempfile::tempdir().unwrap();
    let inputs: Vec<_> = files.iter().map(|(name, _)| folder.path().join(name)).collect();
    inputs.iter().zip(files).for_each(|(path, (_, bytes))| std::fs::write(path, bytes).unwrap());
    let mut settings = Settings::default();
    settings.read.chunk_bytes = Some(16 << (choice >> 5));
    let Ok(mut job) = Job::load(&inputs, &settings) else { return };
    let format = match choice % 4 {
        0 => return analyse(job),
        1 => Format::PerfettoJson,
        2 => Format::ChromeJson,
        _ => Format::Pftrace,
    };
    let output = folder.path().join("output");
    if job.write(&output, format).is_ok() && format != Format::Pftrace {
        check_json(&output);
    }
}

fn check_json(path: &Path) {
    serde_json::from_str::<serde::de::IgnoredAny>(&std::fs::read_to_string(path).unwrap()).unwrap();
}

fn analyse(mut job: Job) {
    collectives::analyse(&job.sources, job.origin, |_, _| true);
    let rules = Rules::default();
    let steps = steps::StepsQuery { rules, by_start: false, trim: false, sequence: None, top: 3 };
    let layers = layers::LayersQuery { backward: true, with_calls: true, depth: None };
    let event = Some("NET_SEND".into());
    let bandwidth =
        bandwidth::BandwidthQuery { event, tids: None, longest: 3, interval: Nanos::new(1 << 50) };
    let _ = job.map(|trace| {
        info::analyse(trace);
        steps::analyse(trace, &steps)?;
        layers::analyse(trace, layers)?;
        bandwidth::analyse(trace, &bandwidth, Nanos::ZERO)
    });
}
