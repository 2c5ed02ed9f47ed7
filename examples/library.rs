//! Sums each rank's time by category, then merges the ranks.
//!
//!     cargo run --example library -- examples/kineto merged.pftrace

use std::collections::BTreeMap;

use tracebraid::{Format, Options, Timeline};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: library INPUT OUTPUT".into());
    };
    let totals = Timeline::load([input], &Options::default())?.map(|recording| {
        let mut nanos: BTreeMap<String, i64> = BTreeMap::new();
        for event in recording.events() {
            *nanos.entry(event.category().into()).or_default() += event.length_ns();
        }
        (recording.source().rank(), nanos)
    })?;
    for (rank, nanos) in totals {
        println!("rank {rank:?}: {nanos:?}");
    }

    let timeline = Timeline::load([input], &Options::default())?;
    timeline.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    println!("{:?}", timeline.write(output, Format::for_path(output))?);
    Ok(())
}
