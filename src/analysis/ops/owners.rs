//! Which call each GPU event is counted under.

use std::borrow::Cow;
use std::collections::HashMap;

use super::calls::{self, Call};
use crate::analysis::replays::{Attribution, GraphCaptures, Replays};
use crate::dataset::View;
use crate::input::torch;
use crate::model::{GpuWork, SliceId, Trace};

/// The name of the row for GPU work that nothing owns.
pub const NO_LAUNCH: &str = "(no recorded launch)";

pub struct Owners<'a> {
    trace: &'a Trace,
    pub calls: Vec<Call>,
    pub replays: Replays,
    true_launches: HashMap<SliceId, SliceId>,
}

#[derive(Clone, Copy)]
pub enum Owner<'o> {
    /// The innermost operator around the launch, else the launch itself, as an index into the calls.
    Call(usize),
    /// An operator in the capture of the graph that `launch` replays.
    Captured {
        attribution: &'o Attribution,
        launch: SliceId,
    },
    Nobody,
}

impl<'a> Owners<'a> {
    pub fn new(view: View<'a>, captures: &GraphCaptures) -> Self {
        let trace = view.trace;
        Self {
            trace,
            calls: calls::find(trace),
            replays: Replays::new(view, captures),
            true_launches: torch::launches_by_name(trace),
        }
    }

    pub fn launch_of(&self, work: GpuWork) -> Option<SliceId> {
        self.true_launches.get(&work.id).copied().or(work.launch)
    }

    pub fn of(&self, work: GpuWork) -> Owner<'_> {
        let Some(launch) = self.launch_of(work) else { return Owner::Nobody };
        if let Some(attribution) = self.replays.of(work.id) {
            return Owner::Captured { attribution, launch };
        }
        match self.calls.binary_search_by_key(&launch, |call| call.slice) {
            Ok(index) => {
                Owner::Call(self.calls[self.calls[index].operator.unwrap_or(index)].counted_as)
            }
            Err(_) => Owner::Nobody,
        }
    }

    pub fn name<'o>(&'o self, owner: Owner<'o>) -> Cow<'o, str> {
        match owner {
            Owner::Call(index) => {
                torch::summed_name(self.trace, &self.trace[self.calls[index].slice])
            }
            Owner::Captured { attribution, .. } => attribution.origin.operator.name.as_str().into(),
            Owner::Nobody => NO_LAUNCH.into(),
        }
    }
}
