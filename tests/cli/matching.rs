//! Groups, pairs and verdicts. `data/cases` is made up.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

/// How many collectives each set of ranks has.
pub fn groups(result: &Value) -> Value {
    let mut counts = BTreeMap::new();
    for row in list(&result["collectives"]) {
        *counts.entry(row["ranks"].as_str().unwrap()).or_insert(0) += 1;
    }
    json!(counts)
}

fn caused(result: &Value) -> Value {
    column(list(&result["ranks"]), "caused_wait_us")
}

#[test]
fn the_headers_list_tells_unnamed_groups_apart() {
    let scratch = Scratch::new();
    scratch.ok("merge data/cases/groups-unnamed-2hosts -o merged.json");
    for input in ["data/cases/groups-unnamed", "data/cases/groups-unnamed-2hosts", "merged.json"] {
        for flags in ["", "--align collectives"] {
            let result = scratch.json(&format!("collectives {input} {flags}"));
            assert_eq!(groups(&result), json!({"0-1": 5, "2-3": 5}));
            assert_eq!(caused(&result), json!([0, 250, 0, 0]));
            assert_eq!(column(list(&result["ranks"]), "offset_us"), json!([0, 0, 0, 0]));
        }
        assert_eq!(scratch.ok(&format!("collectives {input}")).stderr, "");
    }
}

#[test]
fn file_names_or_common_ends_tell_them_too() {
    let scratch = Scratch::new();
    scratch.must("mkdir bare; for rank in 0 1 2 3; do cp data/cases/vllm-tp2-pp2/*rank$rank.* bare/$rank.json; done");
    for input in ["data/cases/vllm-tp2-pp2", "bare"] {
        let result = scratch.json(&format!("collectives {input}"));
        assert_eq!(groups(&result), json!({"0-1": 20, "2-3": 20}));
        assert_eq!(result["straggler"], Value::Null);
    }
}

#[test]
fn filling_a_pipeline_is_not_lateness() {
    let scratch = Scratch::new();
    for case in ["pipeline-even", "pipeline-slow-stage2"] {
        let result = scratch.json(&format!("collectives data/cases/{case}"));
        assert_eq!(groups(&result), json!({"0-1": 4, "1-2": 4, "2-3": 4}));
        assert_eq!(result["straggler"], Value::Null);
    }
}

#[test]
fn a_send_that_ends_before_its_receive_is_posted_still_pairs() {
    let scratch = Scratch::new();
    let message = |kind: &str, peer_key: &str, peer: u32, start: i64| {
        let args = json!({"Collective name": kind, "Process Group Name": "0", peer_key: peer});
        with(kernel("ncclDevKernel_SendRecv", 0, start, 10), json!({"args": args}))
    };
    scratch.write_trace(
        "job/0.json",
        0,
        (0..4).map(|index| message("send", "Dst Rank", 1, 1000 * index)),
    );
    scratch.write_trace(
        "job/1.json",
        1,
        (0..4).map(|index| message("recv", "Src Rank", 0, 1000 * index + 900)),
    );
    let result = scratch.json("collectives job");
    assert_eq!(column(list(&result["collectives"]), "start_skew_us"), json!([900, 900, 900, 900]));
}

/// Rank 3 is 400 us late for its pair's all-reduce. That makes rank 2 as late for its own with
/// rank 0, where it causes as much waiting.
fn write_job_with_a_victim(scratch: &Scratch, clock_error: i64) {
    for rank in 0..4u32 {
        let mut events = Vec::new();
        for step in 0..5 {
            let start = 2000 * step + step * step + if rank >= 2 { clock_error } else { 0 };
            let (pair, across) = match rank {
                0 | 1 => ((500, 550), (1000, 1450)),
                2 => ((500, 950), (1400, 1450)),
                _ => ((900, 950), (1400, 1450)),
            };
            events.push(marker(&format!("ProfilerStep#{step}"), start, 1900));
            for (group, (from, to)) in [(rank / 2, pair), (2 + rank % 2, across)] {
                let args = json!({"Collective name": "allreduce", "Process Group Name": group.to_string(), "Group size": 2});
                events.push(with(
                    kernel("ncclDevKernel_AllReduce", 0, start + from, to - from),
                    json!({"args": args}),
                ));
            }
        }
        scratch.write_trace(&format!("job/{rank}.json"), rank, events);
    }
}

#[test]
fn the_origin_is_named_and_not_its_victim_whatever_the_clocks_say() {
    let scratch = Scratch::new();
    for clock_error in [0, -700, 3_000_000] {
        write_job_with_a_victim(&scratch, clock_error);
        for flags in ["", "--align collectives", "--align start", "--offset 1=9ms"] {
            let result = scratch.json(&format!("collectives job {flags}"));
            assert_eq!(result["straggler"], 3, "{clock_error} {flags}");
            assert_contains(
                result["runs"][0]["verdict"].as_str().unwrap(),
                "wait for it about 400 us a step",
            );
        }
    }
    assert_contains(&scratch.ok("report job -o -").stdout, "The straggler is rank 3");
}

#[test]
fn a_wait_that_compute_hides_names_no_straggler() {
    let scratch = Scratch::new();
    for (rank, late) in [(0, 0), (1, 200)] {
        let mut events = Vec::new();
        for start in (0..6).map(|index| 1000 * index) {
            events.push(kernel("gemm", 0, start, 900));
            events.push(with(
                kernel("ncclDevKernel_AllReduce", 0, start + late, 300 - late),
                json!({"tid": 20}),
            ));
        }
        scratch.write_trace(&format!("job/{rank}.json"), rank, events);
    }
    let result = scratch.json("collectives job");
    assert_eq!(caused(&result), json!([0, 1200]));
    assert_eq!(result["straggler"], Value::Null);
    assert!(scratch.ok("collectives job").stdout.starts_with("Nothing stands out"));
}

#[test]
fn gloos_buckets_go_by_the_order_of_the_calls() {
    let scratch = Scratch::new();
    // On rank 1 the second bucket's worker starts first.
    for (rank, starts) in [(0, [20, 40]), (1, [60, 50])] {
        let mut events = Vec::new();
        for (bucket, start) in (0..).zip(starts) {
            let elements = 100 + bucket;
            let call =
                json!({"args": {"Input Dims": [[[elements]]], "Input type": ["TensorList"]}});
            let work = json!({"tid": 101 + bucket, "args": {"Input Dims": [[elements]], "Input type": ["float"]}});
            events.push(with(host("cpu_op", "c10d::allreduce_", 10 * bucket, 5), call));
            events.push(with(marker("gloo:all_reduce", start, 100 - start), work));
        }
        scratch.write_trace(&format!("job/{rank}.json"), rank, events);
    }
    let result = scratch.json("collectives job");
    assert_eq!(
        columns(list(&result["collectives"]), "bytes members start_skew_us"),
        json!([[400, 2, 40], [404, 2, 10]])
    );
}

#[test]
fn calls_without_a_partner_are_counted_with_their_reason() {
    let scratch = Scratch::new();
    let unmatched =
        |input| scratch.json(&format!("collectives {input}"))["runs"][0]["unmatched"].clone();
    assert_eq!(
        unmatched("data/cases/serving-late-capture"),
        json!([{"reason": "outside_capture", "count": 4}])
    );
    assert_eq!(unmatched("data/cases/deepep --ranks 0"), json!([{"reason": "alone", "count": 10}]));
}

#[test]
fn other_libraries_kernels_are_collectives_too() {
    let scratch = Scratch::new();
    for (case, count, wait) in [("xpu-oneccl", 1, 50), ("deepep", 10, 1000)] {
        let result = scratch.json(&format!("collectives data/cases/{case}"));
        assert_eq!((groups(&result), caused(&result)), (json!({"0-1": count}), json!([0, wait])));
    }
    assert_eq!(groups(&scratch.json("collectives data/cases/inductor-name")), json!({"0-1": 1}));
}

#[test]
fn sizes_and_rates_follow_each_producers_way_of_counting() {
    let scratch = Scratch::new();
    let rows = |case: &str, keys: &str| {
        columns(list(&scratch.json(&format!("collectives data/cases/{case}"))["summary"]), keys)
    };
    assert_eq!(rows("alltoall-uneven", "bus_gb_per_s"), json!([[40.0]]));
    assert_eq!(
        rows("rccl-allgather", "kind bytes bus_gb_per_s"),
        json!([
            ["all_reduce", 8_000_000, 140.0],
            ["all_gather", 8_000_000, 70.0],
            ["reduce_scatter", 8_000_000, 70.0]
        ])
    );
    assert_eq!(rows("mscclpp-allreduce", "bytes bus_gb_per_s"), json!([[null, null]]));
    // 1,001 to 1,003 elements of one byte, 1,000 and 1,005 of two, and 1,004 of four.
    assert_eq!(rows("dtypes", "bytes"), json!([[1001], [1002], [1003], [2000], [2010], [4016]]));
}
