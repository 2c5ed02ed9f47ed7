//! The modules that a call or a GPU event works for, forward or backward.

use std::sync::Arc;

use foldhash::HashMap;

use crate::analysis::layers::backward::{forward_module, forward_operators};
use crate::analysis::ops::{Owner, Owners};
use crate::input::torch;
use crate::model::{CallTree, GpuWork, Kind, SliceId, Trace};

/// Names of module instances, such as `Block_2`. Each is there once.
pub type Chain = Arc<[Arc<str>]>;

pub struct Modules<'a> {
    trace: &'a Trace,
    tree: CallTree<'a>,
    forward_of: HashMap<SliceId, SliceId>,
    has_any: bool,
    /// By the innermost call.
    chains: HashMap<Option<SliceId>, Chain>,
}

impl<'a> Modules<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let has_any = trace.slices().any(|slice| slice.kind == Kind::Module);
        let forward_of = if has_any { forward_operators(trace) } else { HashMap::default() };
        Self { trace, tree: CallTree::new(trace), forward_of, has_any, chains: HashMap::default() }
    }

    /// The module call around a host event, or around the forward operator of a backward one.
    pub fn innermost(&self, id: SliceId) -> Option<SliceId> {
        if !self.has_any {
            return None;
        }
        self.tree.module_around(id).or_else(|| forward_module(&self.tree, id, &self.forward_of))
    }

    pub fn chain(&mut self, innermost: Option<SliceId>) -> Chain {
        let Self { trace, tree, chains, .. } = self;
        let make = || {
            let calls = innermost.into_iter().flat_map(|call| tree.modules_around(call));
            without_repeats(
                calls.map(|call| torch::module_instance(trace, &trace[call]).into()).collect(),
            )
        };
        Arc::clone(chains.entry(innermost).or_insert_with(make))
    }

    pub fn of_gpu_work(&mut self, work: GpuWork, owners: &Owners) -> Chain {
        let outer = self.chain(owners.launch_of(work).and_then(|launch| self.innermost(launch)));
        match owners.of(work) {
            Owner::Captured { attribution, .. } if !attribution.origin.modules.is_empty() => {
                let inner = attribution.origin.modules.iter().map(|call| call.name.as_str().into());
                without_repeats(outer.iter().cloned().chain(inner).collect())
            }
            _ => outer,
        }
    }
}

/// A module that calls itself must not count twice.
fn without_repeats(mut names: Vec<Arc<str>>) -> Chain {
    names.sort();
    names.dedup();
    names.into()
}
