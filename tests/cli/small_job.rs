//! A made-up data-parallel job that is simple enough to work out by hand. Times are microseconds.

use serde_json::{Value, json};

use crate::support::*;

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";
pub const LOADER: &str = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
const STEPS: i64 = 4;

/// What one rank does in a step: it loads, runs two kernels, and joins an all-reduce.
#[derive(Clone, Copy)]
pub struct Plan {
    pub load: i64,
    pub pause: i64,
    pub gemm: i64,
    pub attention: i64,
}

pub const HEALTHY: Plan = Plan { load: 1000, pause: 0, gemm: 2000, attention: 1500 };

pub struct Job<'a> {
    /// The ranks of each group that reduces together, and how long its transfer takes.
    pub groups: &'a [(&'a [u32], i64)],
    pub plan: &'a dyn Fn(u32, i64) -> Plan,
    /// Whether the host waits for the GPU at the end of each step.
    pub syncs: bool,
    /// How far each rank's clock is ahead, as a multiple of its rank.
    pub clock_error: i64,
}

impl<'a> Job<'a> {
    pub fn of_four(plan: &'a dyn Fn(u32, i64) -> Plan) -> Self {
        Self { groups: &[(&[0, 1, 2, 3], 1000)], plan, syncs: true, clock_error: 0 }
    }

    /// Into the folder `job`.
    pub fn write(&self) -> Scratch {
        let scratch = Scratch::new();
        self.write_to(&scratch, "job");
        scratch
    }

    pub fn write_to(&self, scratch: &Scratch, folder: &str) {
        for (index, &(ranks, transfer)) in self.groups.iter().enumerate() {
            for (rank, mut events) in ranks.iter().zip(self.simulate(index, ranks, transfer)) {
                for event in &mut events {
                    event["ts"] =
                        json!(event["ts"].as_i64().unwrap() + self.clock_error * i64::from(*rank));
                }
                scratch.write_trace(&format!("{folder}/rank{rank}.json"), *rank, events);
            }
        }
    }

    fn simulate(&self, group: usize, ranks: &[u32], transfer: i64) -> Vec<Vec<Value>> {
        let mut traces = vec![Vec::new(); ranks.len()];
        let mut host_times = vec![0; ranks.len()];
        let mut gpu_free = 0;
        for step in 0..STEPS {
            let id = 3 * step as u64 + 1;
            let step_starts = host_times.clone();
            let mut arrivals = Vec::new();
            for (place, &rank) in ranks.iter().enumerate() {
                let plan = (self.plan)(rank, step);
                let (events, now) = (&mut traces[place], &mut host_times[place]);
                events.push(host("user_annotation", LOADER, *now, plan.load));
                if plan.pause > 0 {
                    events.push(host(
                        "python_function",
                        "train.py(9): log",
                        *now + plan.load,
                        plan.pause,
                    ));
                    events.push(host(
                        "python_function",
                        "<built-in function collect>",
                        *now + plan.load + 1,
                        plan.pause - 2,
                    ));
                }
                *now += plan.load + plan.pause;
                let start = gpu_free.max(*now);
                events.extend([
                    launch(id, *now),
                    launch(id + 1, *now + 1),
                    launch(id + 2, *now + 2),
                ]);
                events.push(kernel("gemm", id, start, plan.gemm));
                events.push(kernel("attention", id + 1, start + plan.gemm, plan.attention));
                arrivals.push(start + plan.gemm + plan.attention);
                *now += 3;
            }
            gpu_free = arrivals.iter().max().unwrap() + transfer;
            for (place, arrival) in arrivals.into_iter().enumerate() {
                let (events, now) = (&mut traces[place], &mut host_times[place]);
                let args = json!({
                    "correlation": id + 2, "Collective name": "allreduce", "In msg nelems": 1000, "Out msg nelems": 1000,
                    "dtype": "Float", "Group size": ranks.len(), "Process Group Name": group.to_string(), "Seq": step,
                });
                events.push(with(
                    kernel(ALL_REDUCE, 0, arrival, gpu_free - arrival),
                    json!({"args": args}),
                ));
                if self.syncs {
                    events.push(host(
                        "cuda_runtime",
                        "cudaStreamSynchronize",
                        *now,
                        gpu_free - *now,
                    ));
                    *now = gpu_free;
                }
                events.push(marker(
                    &format!("ProfilerStep#{step}"),
                    step_starts[place],
                    *now - step_starts[place],
                ));
            }
        }
        traces
    }
}
