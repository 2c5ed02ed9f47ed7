//! Why a step takes as long as it does, and what a fix would gain.
//!
//! # The idea
//!
//! A timeline shows what ran. It does not show what mattered: most of a long collective is a wait,
//! and most of a busy host's time is hidden behind the GPU. What matters is what the step's end had
//! to wait for, and what that had to wait for in turn. So each trace becomes a graph of such waits.
//! A host is a chain, cut at each launch and sync. A kernel waits for its launch, for the kernel
//! before it, and sometimes for another stream. A collective waits for its last member, which is
//! what joins the ranks. Three questions are then put to that graph.
//!
//! **Where did the time go?** Walk back from the step's end, always to what ended last. That is the
//! critical path, and its lengths tile the step.
//!
//! **What is out of line?** Compare each rank's own work with that of its peers, event by event.
//! Time spent blocked is left out, so victims look healthy and only the origin stands out.
//!
//! **What does it cost?** A share of the path is not a saving, since another path may be just
//! behind. So give the suspect its typical length, replay the graph, and see when the step ends.
//!
//! # An example
//!
//! Times are in milliseconds. Rank 1's loader takes 5 where rank 0's takes 1, and its kernel is a
//! little faster.
//!
//! ```text
//!               0     1     2     3     4     5     6     7     8     9
//! rank 0  host  [load][ blocked in a sync ............................]
//!         GPU         [ compute           ][ waits ............][xfer ]
//! rank 1  host  [ load                       ][ blocked ..............]
//!         GPU                                 [ compute        ][xfer ]
//! ```
//!
//! The step ends at 9 with the transfer, which began when rank 1 arrived at 8. That waited for rank
//! 1's kernel, which waited for its launch at 5. So the path is load 5, compute 3 and transfer 1.
//! Rank 0's host also took until 9, but only 1 of that was its own, so the one suspect is rank 1's
//! loader, with 4 too much. Without those, rank 1 arrives at 4. The transfer then waits for rank 0,
//! which arrives at 4.5, and the step ends at 5.5. The loader costs 3.5: not its 5 on the path, and
//! not its excess of 4.
//!
//! # The parts
//!
//! The first pass over the sources makes each one's graph (`rank`, from `host`, `tasks`,
//! `host_chain` and `streams`), its `profile` and its `idle` time. `web` joins a run's graphs, on
//! which `path` walks and `suspects` and `links` compare. In a second pass over the sources, `inquiry`
//! names the path and finds each suspect's `remedy`. `pricing` replays, and `makeup`,
//! `summary` and `sentences` sum up. Only the graphs stay in memory between the passes.

mod explanation;
mod graph;
mod host;
mod host_chain;
mod idle;
mod inquiry;
mod links;
mod makeup;
mod path;
mod pricing;
mod profile;
mod rank;
mod remedy;
mod results;
mod sentences;
mod stages;
mod streams;
mod summary;
mod suspects;
mod tasks;
mod web;

use std::ops::Range;

pub use explanation::explain;
pub use host::{Host, has_unknown_device};
pub use path::{NO_EVENT, Stretch};
pub use results::*;

use crate::dataset::{Dataset, View};
use crate::derive::{Match, sources_by_run};
use crate::error::{Error, Result};
use crate::model::Summary;
use inquiry::{Inquiry, reply, requests_of};
use rank::Rank;
use web::Web;

/// About what the graphs of a trace of mostly kernels take, as a share of the trace.
pub const GRAPH_SHARE: f64 = 0.125;

pub fn run(dataset: &Dataset) -> Result<WhyResult> {
    let result = analyse(dataset)?;
    if !result.runs.is_empty() {
        return Ok(result);
    }
    Err(Error::request(if dataset.scope.is_narrow() {
        "no whole step is within the cuts"
    } else {
        "the inputs are NPKit's spans, which hold no host or compute work; see `bandwidth` and `collectives`"
    }))
}

/// Like [`run`], but with nothing to explain the result is empty.
pub fn analyse(dataset: &Dataset) -> Result<WhyResult> {
    let runs = sources_by_run(&dataset.sources);
    let chosen: Vec<usize> =
        runs.iter().flat_map(|run| ranks_among(&dataset.sources, run.clone())).collect();
    let mut webs: Vec<Web> = Vec::new();
    let graph_of = |source, view: View| Ok(Rank::new(view, &dataset.sources[source], source));
    dataset.visit(&chosen, graph_of, |(rank, graph)| {
        let run = dataset.sources[rank.source].source.run;
        if webs.last().is_none_or(|web| web.run != run) {
            webs.push(Web::new(run));
        }
        webs.last_mut().expect("the run has a web").add_rank(rank, graph);
    })?;

    let matches = &dataset.matching.matches;
    let run_of = |found: &Match| dataset.sources[found.members[0].source()].source.run;
    let mut inquiries = Vec::new();
    for mut web in webs {
        if web.ranks.iter().any(|rank| rank.steps.iter().any(|step| step.is_in_scope)) {
            let first = matches.partition_point(|found| run_of(found) < web.run);
            let end = matches.partition_point(|found| run_of(found) <= web.run);
            web.join(dataset, &matches[first..end]);
            inquiries.push(Inquiry::new(web, dataset));
        }
    }

    let requests = requests_of(&inquiries);
    let asked: Vec<usize> = requests.keys().copied().collect();
    let replies = dataset.map_some(&asked, |source, view| {
        Ok(reply(view, source, &inquiries[requests[&source].inquiry], &requests[&source]))
    })?;
    let mut replies = requests.into_iter().zip(replies).peekable();
    let mut result = WhyResult { ranks: chosen, ..WhyResult::default() };
    for (index, inquiry) in inquiries.into_iter().enumerate() {
        let own =
            std::iter::from_fn(|| replies.next_if(|((_, request), _)| request.inquiry == index));
        inquiry.conclude(
            dataset,
            own.map(|((source, request), reply)| (source, request, reply)),
            &mut result,
        );
    }
    result.causes.sort_by_key(|cause| -cause.cost_us);
    Ok(result)
}

/// The sources of a run that a path can go through. A front end is none, and where some sources
/// have steps, one without cannot be placed among them.
fn ranks_among(sources: &[Summary], run: Range<usize>) -> Vec<usize> {
    let mut chosen: Vec<usize> = run.filter(|&index| !sources[index].has_only_transfers).collect();
    let tests: [fn(&Summary) -> bool; 2] =
        [|summary| summary.source.rank.is_some(), |summary| !summary.steps.is_empty()];
    for is_wanted in tests {
        if chosen.iter().any(|&index| is_wanted(&sources[index])) {
            chosen.retain(|&index| is_wanted(&sources[index]));
        }
    }
    chosen
}
