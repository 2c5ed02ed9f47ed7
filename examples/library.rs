//! Loads a job once, asks it three questions, and writes two timelines of it.
//!
//!     cargo run --example library -- examples/kineto out

use std::path::Path;

use tracebraid::{Dataset, LayersQuery, Options, StepsQuery, WriteOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, input, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: library INPUT FOLDER".into());
    };
    let dataset = Dataset::load([input], &Options::default())?;
    for notice in dataset.notices() {
        eprintln!("{}", notice.text);
    }

    let answers = [
        dataset.collectives()?,
        dataset.steps(&StepsQuery::default())?,
        dataset.layers(&LayersQuery::default().depth(2))?,
    ];
    for answer in answers {
        for finding in answer.findings() {
            println!("{finding}");
        }
        let table = &answer.tables()[0];
        println!("The table `{}` has {} rows.", table.name(), table.row_count());
    }

    let whole = WriteOptions::default();
    let light = WriteOptions::default().drop_python(true).no_args(true);
    for (name, options) in [("whole.pftrace", whole), ("light.json", light)] {
        let outcome = dataset.write(Path::new(folder).join(name), &options)?;
        println!("{name} has {} slices.", outcome.written.slices);
    }
    Ok(())
}
