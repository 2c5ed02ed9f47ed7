//! The tree of module calls, with each GPU event under the innermost call around its launch.

use foldhash::HashMap;

use super::backward::forward_operators;
use super::{Coverage, operators};
use crate::dataset::View;
use crate::error::{Error, Result};
use crate::input::torch;
use crate::limits;
use crate::model::{CallTree, GpuWork, Nanos, Role, SliceId, Trace};

#[derive(Clone, Copy)]
pub enum Child {
    /// An index into the forest's modules.
    Module(usize),
    Work {
        work: SliceId,
        launch: SliceId,
    },
}

/// One call of a module.
struct Module {
    call: SliceId,
    parent: Option<usize>,
    children: Vec<Child>,
    /// Of all work below it.
    gpu_time: Nanos,
}

pub struct Forest<'a> {
    trace: &'a Trace,
    calls: CallTree<'a>,
    /// Parents come before their children.
    modules: Vec<Module>,
    /// Where each call is in `modules`.
    index_of: HashMap<SliceId, usize>,
    /// In the order of their starts.
    pub roots: Vec<usize>,
    pub coverage: Coverage,
}

/// The module call that a GPU event is counted under.
struct Owner {
    call: SliceId,
    /// The event is of a backward pass, and the call is that of its forward operator.
    is_backward: bool,
}

impl<'a> Forest<'a> {
    /// It holds the GPU work and the calls that are in the scope, with all calls around them.
    pub fn new(view: View<'a>, backward: bool) -> Result<Self> {
        let trace = view.trace;
        let calls = CallTree::new(trace);
        if calls.is_too_deep() {
            let message = format!(
                "modules or operators nest deeper than the limit of {} calls",
                limits::CALL_DEPTH
            );
            return Err(Error::limit(message).in_file(&trace.source.path));
        }
        let mut forest = Self {
            trace,
            calls,
            modules: Vec::new(),
            index_of: HashMap::default(),
            roots: Vec::new(),
            coverage: Coverage::default(),
        };
        forest.add_modules();

        let forward_of = if backward { forward_operators(trace) } else { HashMap::default() };
        for work in view.gpu_work() {
            let owner = work.launch.and_then(|launch| forest.owner_of(launch, &forward_of));
            forest.add_work(work, owner);
        }
        forest.link_modules(view);
        Ok(forest)
    }

    fn add_modules(&mut self) {
        for track in 0..self.trace.tracks.len() {
            for (index, parent) in self.calls.modules(track).edges() {
                let call = SliceId::new(track, index);
                let parent = parent.map(|parent| self.index_of[&SliceId::new(track, parent)]);
                self.index_of.insert(call, self.modules.len());
                self.modules.push(Module {
                    call,
                    parent,
                    children: Vec::new(),
                    gpu_time: Nanos::ZERO,
                });
            }
        }
    }

    /// `forward_of` gives the forward operator of each backward one.
    fn owner_of(&self, launch: SliceId, forward_of: &HashMap<SliceId, SliceId>) -> Option<Owner> {
        if let Some(call) = self.calls.module_around(launch) {
            return Some(Owner { call, is_backward: false });
        }
        for operator in self.calls.operators_around(launch) {
            if let Some(&forward) = forward_of.get(&operator)
                && let Some(call) = self.calls.module_around(forward)
            {
                return Some(Owner { call, is_backward: true });
            }
        }
        None
    }

    /// Hangs `work` under its owner, and counts it toward the coverage.
    fn add_work(&mut self, work: GpuWork, owner: Option<Owner>) {
        let coverage = &mut self.coverage;
        let time = work.slice.length;
        let is_communication = work.slice.role == Role::Communication;
        coverage.total_us += time;
        if !is_communication {
            coverage.non_comm_us += time;
        }
        let Some(launch) = work.launch else {
            coverage.no_launch_us += time;
            coverage.unattributed_us += time;
            return;
        };
        let is_replayed = self.trace[launch].role == Role::GraphLaunch;
        let Some(owner) = owner else {
            if is_replayed {
                coverage.graph_replays_us += time;
            } else {
                coverage.unattributed_us += time;
            }
            return;
        };

        coverage.modules_us += time;
        if !is_communication {
            coverage.non_comm_in_modules_us += time;
        }
        if is_replayed {
            coverage.graphs_in_modules_us += time;
        }
        if owner.is_backward {
            coverage.backward_us += time;
        }
        let module = &mut self.modules[self.index_of[&owner.call]];
        module.gpu_time += time;
        module.children.push(Child::Work { work: work.id, launch });
    }

    /// Hangs each module under its parent. Children come after their parents, so one pass from the
    /// back finds every module complete by the time it gets there.
    fn link_modules(&mut self, view: View) {
        for index in (0..self.modules.len()).rev() {
            let mut children = std::mem::take(&mut self.modules[index].children);
            if children.is_empty() && !view.has(&self.trace[self.modules[index].call]) {
                continue;
            }
            children.sort_by_key(|&child| (self.host_start(child), self.gpu_start(child)));
            self.modules[index].children = children;

            let Module { parent, gpu_time, .. } = self.modules[index];
            match parent {
                Some(parent) => {
                    self.modules[parent].gpu_time += gpu_time;
                    self.modules[parent].children.push(Child::Module(index));
                }
                None => self.roots.push(index),
            }
        }
        self.roots.sort_by_key(|&root| (self.trace[self.modules[root].call].start, root));
    }

    /// When the call began, or the work was launched.
    pub fn host_start(&self, child: Child) -> Nanos {
        match child {
            Child::Module(module) => self.trace[self.modules[module].call].start,
            Child::Work { launch, .. } => self.trace[launch].start,
        }
    }

    /// Orders the kernels of a graph replay, which share one launch.
    fn gpu_start(&self, child: Child) -> Option<Nanos> {
        match child {
            Child::Module(_) => None,
            Child::Work { work, .. } => Some(self.trace[work].start),
        }
    }

    /// A module's class, or a kernel's name.
    pub fn name(&self, child: Child) -> &'a str {
        let trace = self.trace;
        match child {
            Child::Module(module) => torch::module_class(trace, &trace[self.modules[module].call]),
            Child::Work { work, .. } => trace.name(&trace[work]),
        }
    }

    pub fn children(&self, child: Child) -> &[Child] {
        match child {
            Child::Module(module) => &self.modules[module].children,
            Child::Work { .. } => &[],
        }
    }

    pub fn gpu_time(&self, child: Child) -> Nanos {
        match child {
            Child::Module(module) => self.modules[module].gpu_time,
            Child::Work { work, .. } => self.trace[work].length,
        }
    }

    pub fn cpu_time(&self, child: Child) -> Nanos {
        match child {
            Child::Module(module) => self.trace[self.modules[module].call].length,
            Child::Work { .. } => Nanos::ZERO,
        }
    }

    /// The operators between a launch and its module, innermost first.
    pub fn operator_trace(&self, child: Child) -> String {
        let Child::Work { launch, .. } = child else { return String::new() };
        let module = self.calls.module_around(launch);
        let mut descriptions = Vec::new();
        for id in self.calls.operators_around(launch) {
            // A track is sorted from the outside in, so an earlier id encloses the module.
            if module.is_some_and(|module| id < module) {
                break;
            }
            let operator = &self.trace[id];
            let args = &self.trace.args[operator.args];
            descriptions.push(operators::describe(self.trace.name(operator), args));
        }
        descriptions.join(" <- ")
    }
}
