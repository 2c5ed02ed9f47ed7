//! vLLM's layerwise profile: GPU time by module.

mod forest;
mod operators;
mod results;

use indexmap::IndexMap;
use serde_json::{Map, Value};

pub use results::*;

use crate::error::{Error, Result};
use crate::model::{Nanos, Phase, Trace, step_at};
use forest::{Child, Forest};

pub const NO_MODULES: &str =
    "no module calls: record with with_stack=True (in vLLM: torch_profiler_with_stack)";
pub const NO_SHAPES: &str =
    "no shapes: record with record_shapes=True to see the operators' arguments";

#[derive(Clone, Copy, Default)]
pub struct LayersQuery {
    /// Give backward kernels to the module of their forward operator.
    pub backward: bool,
    /// List every call, beside the summary.
    pub with_calls: bool,
    /// The levels to keep; `None` keeps all.
    pub depth: Option<usize>,
}

pub fn analyse(trace: &Trace, query: LayersQuery) -> Result<SourceLayers> {
    let forest = Forest::new(trace, query.backward)?;
    let requests = trace.steps.first().and_then(|first| {
        first.requests.filter(|_| trace.steps.iter().all(|step| step.requests == first.requests))
    });
    let lacks = [
        (forest.roots.is_empty(), NO_MODULES),
        (forest.coverage.total_us == Nanos::ZERO, super::steps::NO_GPU_WORK),
        (query.with_calls && !super::info::has_shapes(trace), NO_SHAPES),
    ];
    Ok(SourceLayers {
        path: trace.source.path_text(),
        rank: trace.source.rank,
        label: trace.source.label(),
        profile: profile(&forest, &forest.roots, requests, query),
        coverage: forest.coverage,
        missing: super::lacks(trace, lacks),
    })
}

/// The document that vLLM's table and plot tools read. `context` is `KEY=VALUE` pairs.
pub fn analyse_by_step(
    trace: &Trace,
    query: LayersQuery,
    context: &[(String, String)],
) -> Result<ByStep> {
    let forest = Forest::new(trace, query.backward)?;
    let refuse = |message: &str| Err(Error::new(message).in_file(&trace.source.path));
    if forest.roots.is_empty() {
        return refuse(NO_MODULES);
    }
    let mut roots = vec![Vec::new(); trace.steps.len()];
    let mut pending: Vec<usize> = forest.roots.iter().rev().copied().collect();
    while let Some(module) = pending.pop() {
        let (start, children) = (forest.start_of(module), forest.children(Child::Module(module)));
        let step = step_at(&trace.steps, start);
        // A call that goes on for several steps, such as a generation loop, is shared out among them.
        if children
            .last()
            .is_some_and(|&last| step_at(&trace.steps, forest.host_start(last)) != step)
        {
            pending.extend(children.iter().rev().filter_map(|child| {
                if let Child::Module(inner) = child { Some(*inner) } else { None }
            }));
        } else if let Some(index) = step {
            roots[index].push(module);
        }
    }
    let (decodes, prefills): (Vec<_>, Vec<_>) = trace
        .steps
        .iter()
        .zip(roots)
        .filter(|(step, _)| step.phase.is_some())
        .partition(|(step, _)| step.phase == Some(Phase::Decode));
    if decodes.is_empty() && prefills.is_empty() {
        return refuse(
            "--by-step needs steps that tell prefill from decode; vLLM marks them from 0.11.2 on, SGLang from 0.5.11",
        );
    }
    let mut phases = IndexMap::new();
    let prefill_roots: Vec<usize> = prefills.iter().flat_map(|(_, roots)| roots).copied().collect();
    let prefill_requests = prefills.iter().filter_map(|(step, _)| step.requests).max();
    phases.insert("prefill".to_owned(), profile(&forest, &prefill_roots, prefill_requests, query));
    for (index, (step, roots)) in decodes.iter().enumerate() {
        phases
            .insert(format!("decode_{}", index + 1), profile(&forest, roots, step.requests, query));
    }
    let batch_size = trace.steps.iter().filter_map(|step| step.requests).max();
    let attributed = phases
        .values()
        .flat_map(|phase| &phase.summary_stats)
        .map(|node| node.entry.cuda_time_us)
        .sum();
    Ok(ByStep {
        context: context_of(trace, batch_size, phases.len(), context),
        phases,
        left_out: forest.coverage.total_us - attributed,
    })
}

/// Every key that vLLM's tools look up is there, if only as null.
fn context_of(
    trace: &Trace,
    batch_size: Option<u64>,
    steps: usize,
    given: &[(String, String)],
) -> Map<String, Value> {
    let mut engine_args = Map::from_iter([
        ("model".into(), "unknown".into()),
        ("tensor_parallel_size".into(), trace.source.world_size.into()),
    ]);
    let mut context = Map::from_iter([
        ("cuda_devices".into(), trace.source.devices.clone().into()),
        ("batch_size".into(), batch_size.into()),
        ("prompt_len".into(), Value::Null),
        ("num_steps".into(), steps.into()),
        ("complete_num_requests_per_step".into(), Value::Null),
    ]);
    for (key, text) in given {
        let value = text.parse::<u64>().map_or_else(|_| text.as_str().into(), Value::from);
        match key.strip_prefix("engine_args.").or(engine_args.contains_key(key).then_some(key)) {
            Some(key) => engine_args.insert(key.into(), value),
            None => context.insert(key.clone(), value),
        };
    }
    context.insert("engine_args".into(), engine_args.into());
    context
}

fn profile(forest: &Forest, roots: &[usize], requests: Option<u64>, query: LayersQuery) -> Profile {
    let roots: Vec<Child> = roots.iter().map(|&root| Child::Module(root)).collect();
    let builder = Builder { forest, total: roots.iter().map(|&root| forest.gpu_time(root)).sum() };
    let depth = query.depth.unwrap_or(usize::MAX);
    Profile {
        metadata: Metadata { num_running_seqs: requests },
        summary_stats: builder.summary(roots.iter().copied(), depth),
        model_stats: if query.with_calls { builder.calls(&roots, depth) } else { Vec::new() },
    }
}

struct Builder<'a> {
    forest: &'a Forest<'a>,
    total: Nanos,
}

impl Builder<'_> {
    fn summary(
        &self,
        siblings: impl Iterator<Item = Child>,
        depth: usize,
    ) -> Vec<Node<SummaryEntry>> {
        let mut by_name: IndexMap<&str, Vec<Child>> = IndexMap::new();
        siblings
            .take_while(|_| depth > 0)
            .for_each(|child| by_name.entry(self.forest.name(child)).or_default().push(child));
        let node = |(name, calls): (&str, Vec<Child>)| {
            let time: Nanos = calls.iter().map(|&call| self.forest.gpu_time(call)).sum();
            let children: Vec<Child> =
                calls.iter().flat_map(|&call| self.forest.children(call)).copied().collect();
            Node {
                entry: SummaryEntry {
                    name: name.into(),
                    cuda_time_us: time,
                    pct_cuda_time: self.percent(time),
                    invocations: calls.len(),
                },
                children: self.summary(children.into_iter(), depth - 1),
            }
        };
        by_name.into_iter().map(node).collect()
    }

    fn calls(&self, siblings: &[Child], depth: usize) -> Vec<Node<CallEntry>> {
        let node = |&child: &Child| Node {
            entry: CallEntry {
                name: self.forest.name(child).into(),
                cpu_time_us: self.forest.cpu_time(child),
                cuda_time_us: self.forest.gpu_time(child),
                pct_cuda_time: self.percent(self.forest.gpu_time(child)),
                trace: self.forest.operator_trace(child),
            },
            children: self.calls(self.forest.children(child), depth - 1),
        };
        siblings.iter().take_while(|_| depth > 0).map(node).collect()
    }

    fn percent(&self, time: Nanos) -> f64 {
        100.0 * time.share_of(self.total)
    }
}
