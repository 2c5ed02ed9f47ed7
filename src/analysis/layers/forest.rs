//! The tree of module calls, with each GPU event under the innermost call around its launch.

use foldhash::HashMap;

use super::{Coverage, operators};
use crate::analysis::rules::{Role, Rules};
use crate::error::{Error, Result};
use crate::limits;
use crate::model::{Flow, Kind, Nanos, Nesting, Slice, SliceId, Trace, json};

#[derive(Clone, Copy)]
pub enum Child {
    Module(usize),
    Work { work: SliceId, launch: SliceId },
}

struct Module {
    call: SliceId,
    parent: Option<usize>,
    children: Vec<Child>,
    gpu_time: Nanos,
}

pub struct Forest<'a> {
    trace: &'a Trace,
    modules: Vec<Module>,
    /// By track: its module calls, and its operators and annotations.
    nestings: Vec<(Nesting<'a>, Nesting<'a>)>,
    pub roots: Vec<usize>,
    pub coverage: Coverage,
}

impl<'a> Forest<'a> {
    pub fn new(trace: &'a Trace, backward: bool) -> Result<Self> {
        let nest = |track| {
            let is_operator = |slice: &Slice| matches!(slice.kind, Kind::Op | Kind::Annotation);
            (
                Nesting::new(track, |slice| slice.kind == Kind::Module),
                Nesting::new(track, is_operator),
            )
        };
        let nestings: Vec<_> = trace.tracks.iter().map(nest).collect();
        if nestings
            .iter()
            .any(|(modules, operators)| modules.is_too_deep() || operators.is_too_deep())
        {
            let message = format!(
                "modules or operators nest deeper than the limit of {} calls",
                limits::CALL_DEPTH
            );
            return Err(Error::new(message).in_file(&trace.source.path));
        }
        let (mut modules, mut numbers) = (Vec::new(), HashMap::default());
        for (track, (calls, _)) in nestings.iter().enumerate() {
            for (index, parent) in calls.edges() {
                let parent = parent.map(|parent| numbers[&SliceId::new(track, parent)]);
                numbers.insert(SliceId::new(track, index), modules.len());
                modules.push(Module {
                    call: SliceId::new(track, index),
                    parent,
                    children: Vec::new(),
                    gpu_time: Nanos::ZERO,
                });
            }
        }
        let mut forest =
            Self { trace, modules, nestings, roots: Vec::new(), coverage: Coverage::default() };
        forest.hang_work(&numbers, backward);
        forest.link_children();
        Ok(forest)
    }

    fn module_around(&self, id: SliceId) -> Option<SliceId> {
        let index = self.nestings[id.track()].0.enclosing(self.trace[id].interval()).next()?;
        Some(SliceId::new(id.track(), index))
    }

    fn operators_around(&self, id: SliceId) -> impl Iterator<Item = SliceId> {
        self.nestings[id.track()]
            .1
            .enclosing(self.trace[id].interval())
            .map(move |index| SliceId::new(id.track(), index))
    }

    fn hang_work(&mut self, numbers: &HashMap<SliceId, usize>, backward: bool) {
        let trace = self.trace;
        let forward_of = if backward { forward_operators(trace) } else { HashMap::default() };
        let is_graph = trace.graph_launch_names();
        let (rules, mut roles) = (Rules::default(), HashMap::default());
        let mut coverage = Coverage::default();
        for work in trace.gpu_work() {
            let time = work.slice.length;
            let role = *roles
                .entry(work.slice.name)
                .or_insert_with(|| rules.classify(trace.name(work.slice)).1);
            let if_not_comm = if role == Role::Communication { Nanos::ZERO } else { time };
            coverage.total_us += time;
            coverage.non_comm_us += if_not_comm;
            let Some(launch) = work.launch else {
                coverage.no_launch_us += time;
                continue;
            };
            let direct = self.module_around(launch);
            let through_forward = || {
                self.operators_around(launch)
                    .find_map(|operator| self.module_around(*forward_of.get(&operator)?))
            };
            let if_graph = if is_graph[trace[launch].name.index()] { time } else { Nanos::ZERO };
            let Some(call) = direct.or_else(through_forward) else {
                coverage.graph_replays_us += if_graph;
                continue;
            };
            coverage.modules_us += time;
            coverage.non_comm_in_modules_us += if_not_comm;
            coverage.graphs_in_modules_us += if_graph;
            coverage.backward_us += if direct.is_none() { time } else { Nanos::ZERO };
            let module = &mut self.modules[numbers[&call]];
            module.gpu_time += time;
            module.children.push(Child::Work { work: work.id, launch });
        }
        coverage.unattributed_us =
            coverage.total_us - coverage.modules_us - coverage.graph_replays_us;
        self.coverage = coverage;
    }

    /// Children come after their parents, so one pass from the back sums every subtree.
    fn link_children(&mut self) {
        for number in (0..self.modules.len()).rev() {
            let mut children = std::mem::take(&mut self.modules[number].children);
            children.sort_by_key(|&child| match child {
                Child::Module(module) => (self.start_of(module), Nanos::MIN),
                Child::Work { work, launch } => (self.trace[launch].start, self.trace[work].start),
            });
            self.modules[number].children = children;
            let Module { parent, gpu_time, .. } = self.modules[number];
            match parent {
                Some(parent) => {
                    self.modules[parent].gpu_time += gpu_time;
                    self.modules[parent].children.push(Child::Module(number));
                }
                None => self.roots.push(number),
            }
        }
        self.roots.sort_by_key(|&root| (self.trace[self.modules[root].call].start, root));
    }

    /// When the call began, or the work was launched.
    pub fn host_start(&self, child: Child) -> Nanos {
        match child {
            Child::Module(module) => self.start_of(module),
            Child::Work { launch, .. } => self.trace[launch].start,
        }
    }

    pub fn start_of(&self, module: usize) -> Nanos {
        self.trace[self.modules[module].call].start
    }

    /// A module's class: the number after it only counts the instances in order of first call.
    pub fn name(&self, child: Child) -> &'a str {
        match child {
            Child::Work { work, .. } => self.trace.name(&self.trace[work]),
            Child::Module(module) => {
                let name = &self.trace.name(&self.trace[self.modules[module].call])
                    [Slice::MODULE_PREFIX.len()..];
                name.rsplit_once('_')
                    .filter(|(_, instance)| instance.parse::<u64>().is_ok())
                    .map_or(name, |(class, _)| class)
            }
        }
    }

    pub fn children(&self, child: Child) -> &[Child] {
        if let Child::Module(module) = child { &self.modules[module].children } else { &[] }
    }

    pub fn gpu_time(&self, child: Child) -> Nanos {
        match child {
            Child::Module(module) => self.modules[module].gpu_time,
            Child::Work { work, .. } => self.trace[work].length,
        }
    }

    pub fn cpu_time(&self, child: Child) -> Nanos {
        if let Child::Module(module) = child {
            self.trace[self.modules[module].call].length
        } else {
            Nanos::ZERO
        }
    }

    /// The operators between a launch and its module, innermost first.
    pub fn operator_trace(&self, child: Child) -> String {
        let Child::Work { launch, .. } = child else { return String::new() };
        let module = self.module_around(launch);
        let inside = self
            .operators_around(launch)
            .take_while(|&operator| module.is_none_or(|module| operator > module));
        let describe = |id: SliceId| {
            operators::describe(
                self.trace.name(&self.trace[id]),
                &self.trace.args[self.trace[id].args],
            )
        };
        inside.map(describe).collect::<Vec<_>>().join(" <- ")
    }
}

/// The forward operator of each backward one: by flow where there is one, else by sequence number.
fn forward_operators(trace: &Trace) -> HashMap<SliceId, SliceId> {
    let (mut forwards, mut backwards) = (Vec::new(), Vec::new());
    for (id, operator) in trace.slices_on(|_| true).filter(|(_, slice)| slice.kind == Kind::Op) {
        let number = |key| json::get_number::<u64>(&trace.args[operator.args], key);
        if let Some(sequence) = number("Sequence number") {
            let is_backward = number("Fwd thread id").is_some_and(|thread| thread > 0)
                || trace.name(operator).contains("Backward");
            if is_backward { &mut backwards } else { &mut forwards }.push((
                sequence,
                operator.start,
                id,
            ));
        }
    }
    forwards.sort_unstable();
    // Operators that record no gradient share the number of the next one that does.
    let latest_before = |(sequence, start, id): (u64, Nanos, SliceId)| {
        let (number, _, forward) = forwards[forwards
            .partition_point(|forward| (forward.0, forward.1) <= (sequence, start))
            .checked_sub(1)?];
        // Each thread counts for itself, and nothing ties a backward operator's thread id to a track.
        let (_, _, first) = forwards[forwards.partition_point(|forward| forward.0 < number)];
        (number == sequence && first.track() == forward.track()).then_some((id, forward))
    };
    let joins_operators =
        |flow: &&Flow| trace[flow.from].kind == Kind::Op && trace[flow.to].kind == Kind::Op;
    let by_flow = trace.flows.iter().filter(joins_operators).map(|flow| (flow.to, flow.from));
    backwards.into_iter().filter_map(latest_before).chain(by_flow).collect()
}
