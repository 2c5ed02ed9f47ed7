//! What counts as what, and how long a step takes. `data/cases` is made up.

use serde_json::{Value, json};

use crate::support::*;

fn steps(scratch: &Scratch, case: &str) -> Value {
    scratch.json(&format!("steps data/cases/{case}"))["sources"][0].clone()
}

#[test]
fn compute_communication_and_copies_are_told_apart_on_every_device() {
    let scratch = Scratch::new();
    for case in ["inductor-name", "xpu-oneccl"] {
        assert_eq!(
            columns([&steps(&scratch, case)["gpu"]], "compute_us comm_us"),
            json!([[300, 150]])
        );
    }
    assert_eq!(steps(&scratch, "rocm-copies")["gpu"]["exposed_memcpy_us"], 300);
    assert_eq!(steps(&scratch, "cuspy")["gpu"]["exposed_memcpy_us"], 200);
    assert_eq!(scratch.json("info data/cases/hpu")["sources"][0]["launch_arrows"], 1);
}

#[test]
fn a_draft_step_with_tokens_is_prefill() {
    let source = steps(&Scratch::new(), "sglang-spec");
    assert_eq!(column(list(&source["steps"]), "phase"), json!(["prefill", "prefill", "decode"]));
}

#[test]
fn each_gpu_of_a_process_has_its_own_figures() {
    let source = steps(&Scratch::new(), "two-gpus");
    assert_eq!(
        columns(list(&source["gpus"]), "device exposed_comm_us"),
        json!([["0", 100], ["1", 500]])
    );
}

#[test]
fn stub_and_cut_off_steps_stay_out_of_the_means() {
    let scratch = Scratch::new();
    let source = steps(&scratch, "stub-step");
    assert_eq!(column(list(&source["steps"]), "flaw"), json!([null, null, null, "stub"]));
    assert_eq!(source["summaries"][0]["time"]["mean_us"], 1000);
    assert_eq!(source["summaries"][0]["wall"]["mean_us"], 1000);

    let mut events = Vec::new();
    for (step, kernels) in (0..).zip([4, 4, 4, 2]) {
        events.push(marker(&format!("ProfilerStep#{step}"), 400 * step, 100 * kernels));
        events.extend((0..kernels).map(|index| kernel("k", 0, 400 * step + 100 * index, 90)));
    }
    scratch.write_trace("t.json", 0, events);
    let source = &scratch.json("steps t.json")["sources"][0];
    assert_eq!(column(list(&source["steps"]), "flaw"), json!([null, null, null, "cut_off"]));
    assert_eq!(source["summaries"][0]["time"]["mean_us"], 400);
}

#[test]
fn a_step_takes_as_long_as_its_gpu_work_when_the_host_runs_ahead() {
    let scratch = Scratch::new();
    // The first step also holds the 20 us before the GPU got its first kernel.
    assert_eq!(
        columns(list(&steps(&scratch, "host-ahead")["steps"]), "time_us wall_us"),
        json!([[1020, 100], [1000, 100], [1000, 100]])
    );
    assert_contains(&scratch.ok("steps data/cases/host-ahead --all").stdout, "The host runs ahead");
}

#[test]
fn a_kernel_with_a_wrong_end_is_named_and_clipped() {
    let scratch = Scratch::new();
    let source = steps(&scratch, "stuck-kernel");
    assert_eq!(columns(list(&source["steps"]), "busy_us time_us"), json!([[101_000, 102_000]]));
    assert_eq!(
        source["clipped_kernels"],
        json!([{"name": "stuck", "recorded_us": 1_600_000, "time_us": 1000}])
    );
    assert_contains(&scratch.ok("steps data/cases/stuck-kernel").stdout, "the kernel stuck");
}

#[test]
fn kernels_that_lost_their_launch_get_advice_that_works() {
    let scratch = Scratch::new();
    assert_contains(&scratch.ok("steps data/cases/rccl-correlation-0").stdout, "--assign start");
    let source = steps(&scratch, "rccl-correlation-0 --assign start");
    assert_eq!(column(list(&source["steps"]), "comm_us"), json!([500, 500]));
}

/// Each module of the summary with its GPU time, parents first.
fn modules(scratch: &Scratch, arguments: &str) -> Value {
    let result = scratch.json(&format!("layers data/cases/{arguments}"));
    let mut found = Vec::new();
    let mut pending: Vec<&Value> = list(&result["summary_stats"]).iter().rev().collect();
    while let Some(node) = pending.pop() {
        if !list(&node["children"]).is_empty() {
            found.push(json!([node["entry"]["name"], node["entry"]["cuda_time_us"]]));
            pending.extend(list(&node["children"]).iter().rev());
        }
    }
    found.into()
}

#[test]
fn a_module_call_ends_with_its_caller() {
    let scratch = Scratch::new();
    assert_eq!(
        modules(&scratch, "module-overrun"),
        json!([["Net", 10], ["Inner", 10], ["Head", 30]])
    );
    assert_contains(&scratch.ok("layers data/cases/module-overrun").stdout, "Unattributed: 20 us");
}

#[test]
fn recomputation_stands_beside_the_module_that_it_repeats() {
    assert_eq!(
        modules(&Scratch::new(), "recompute --backward"),
        json!([["Net", 400], ["Block", 300], ["Block (recomputed)", 100]])
    );
}

#[test]
fn kernels_that_share_an_id_go_to_the_calls_that_name_them() {
    assert_eq!(modules(&Scratch::new(), "rocm-shared-id"), json!([["Left", 100], ["Right", 300]]));
}

#[test]
fn idle_time_with_work_queued_is_called_doubtful() {
    let scratch = Scratch::new();
    for (launched, is_doubtful) in [(20, true), (4990, false)] {
        let events =
            [launch(1, 0), kernel("a", 1, 5, 10), launch(2, launched), kernel("b", 2, 5000, 10)];
        scratch.write_trace("t.json", 0, events);
        assert_eq!(scratch.ok("steps t.json").stdout.contains("Work was queued"), is_doubtful);
    }
}
