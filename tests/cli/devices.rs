//! Ascend, XLA, MTIA and TraceFuse's merges.

use serde_json::{Value, json};

use crate::support::*;

fn named(kind: &str, pid: u32, tid: u32, name: &str) -> Value {
    json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}})
}

#[test]
fn a_tpu_has_work_steps_and_collectives_and_its_repeats_do_not_count() {
    let scratch = Scratch::new();
    let mut events = vec![named("process_name", 701, 0, "/host:CPU")];
    for (pid, device) in [(3, 0), (9, 1)] {
        events.push(named("process_name", pid, 0, &format!("/device:TPU:{device}")));
        for (tid, name) in [(1, "Steps"), (2, "XLA Modules"), (3, "XLA Ops")] {
            events.push(named("thread_name", pid, tid, name));
        }
        let text = "%a = f32[5,1024]{1,0} all-reduce(%x), replica_groups=[1,2]<=[2]";
        for (tid, name, start, length, args) in [
            (1, "4", 0, 100, json!({"step_name": "4"})),
            (2, "jit_step", 0, 100, json!({})),
            (3, "while.1", 0, 50, json!({"hlo_category": "while"})),
            (3, "reduce.7", 0, 40, json!({"hlo_category": "reduce"})),
            (3, "copy-done", 40, 10, json!({"hlo_category": "copy-done"})),
            (3, "psum", 60, 30, json!({"hlo_category": "all-reduce", "long_name": text})),
        ] {
            events.push(json!({"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": start, "dur": length, "args": args}));
        }
    }
    scratch.write("tpu.trace.json", json!({"traceEvents": events}).to_string());
    scratch.ok("merge tpu.trace.json -o again.json");
    for input in ["tpu.trace.json", "again.json"] {
        let source = &scratch.json(&format!("steps {input}"))["sources"][0];
        assert_eq!(
            columns(list(&source["gpus"]), "device compute_us exposed_memcpy_us comm_us"),
            json!([["0", 40, 10, 30], ["1", 40, 10, 30]])
        );
        assert_eq!(column(list(&source["steps"]), "number"), json!([4]));
        let found = scratch.json(&format!("collectives {input}"));
        assert_eq!(
            columns([&found["collectives"][0]], "kind bytes"),
            json!([["all_reduce", 20480]])
        );
    }
}

#[test]
#[ignore = "needs the real traces"]
fn real_devices_have_their_reference_figures_also_when_read_back() {
    let scratch = Scratch::new();
    // For each device, the sum of its work, their union, and communication.
    let cases: [(&str, &[[f64; 3]]); 4] = [
        ("ascend", &[[115744.492, 111690.091, 105991.878], [110563.709, 106522.728, 100375.285]]),
        (
            "jax-mi300.trace.json.gz",
            &[
                [4000.165, 3995.965, 0.0],
                [3345.845, 3345.845, 0.0],
                [3524.285, 3524.285, 0.0],
                [3403.364, 3403.364, 0.0],
                [3493.365, 3493.365, 0.0],
                [3464.884, 3464.884, 0.0],
                [3403.004, 3403.004, 0.0],
                [3502.165, 3502.165, 0.0],
            ],
        ),
        ("mtia.json.gz", &[[459456.313, 421661.824, 0.0]]),
        (
            "ddp4-tracefuse.json.gz",
            &[
                [115502.620, 91189.301, 64471.378],
                [95039.880, 84616.006, 46984.875],
                [97851.441, 87016.204, 49845.198],
                [48497.863, 48105.760, 3591.089],
            ],
        ),
    ];
    for (name, expected) in cases {
        scratch.ok(&format!("merge traces/{name} -o again.json"));
        let mut arrows = Vec::new();
        for input in [&format!("traces/{name}"), "again.json"] {
            let steps = scratch.json(&format!("steps {input}"));
            let devices: Vec<&Value> =
                list(&steps["sources"]).iter().flat_map(|source| list(&source["gpus"])).collect();
            assert_eq!(devices.len(), expected.len(), "{name}");
            for (device, figures) in devices.into_iter().zip(expected) {
                for (key, figure) in ["total_us", "busy_us", "comm_us"].into_iter().zip(figures) {
                    assert_near(&device[key], *figure, 0.1);
                }
            }
            arrows.push(column(
                list(&scratch.json(&format!("info {input}"))["sources"]),
                "launch_arrows",
            ));
        }
        assert_eq!(arrows[0], arrows[1], "{name}");
    }
    assert_eq!(scratch.json("info traces/mtia.json.gz")["sources"][0]["launch_arrows"], 974 - 244);
    let fused = scratch.json("collectives traces/ddp4-tracefuse.json.gz");
    assert_near(&fused["ranks"][3]["caused_wait_us"], 167445.905, 0.1);
    let ascend = scratch.json("collectives traces/ascend");
    assert_eq!(column(list(&ascend["collectives"]), "members"), json!([2, 2, 2, 2]));
    assert_eq!(ascend["collectives"][0]["bytes"], 4_097_000 * 4);
    let verdict = ascend["runs"][0]["verdict"].as_str().unwrap();
    assert!(verdict.contains("Only 2 of at least 8 ranks are here"), "{verdict}");
}

#[test]
#[ignore = "needs Perfetto and the real traces"]
fn perfetto_shows_every_event_and_arrow_of_the_other_profilers() {
    let scratch = Scratch::new();
    for name in [
        "nsys/before.sqlite",
        "nsys/saxpy.sqlite",
        "rocprof/results.json.gz",
        "ascend",
        "jax-mi300.trace.json.gz",
        "mtia.json.gz",
        "ddp4-tracefuse.json.gz",
    ] {
        let info = scratch.json(&format!("info traces/{name}"));
        let mut slices = 0.0;
        let mut arrows = 0.0;
        for source in list(&info["sources"]) {
            let events = source["events"].as_object().unwrap();
            slices += events
                .iter()
                .filter(|(kind, _)| *kind != "counter")
                .map(|(_, count)| number(count))
                .sum::<f64>();
            arrows += number(&source["launch_arrows"]) + number(&source["other_arrows"]);
        }
        for output in ["out.json", "out.pftrace"] {
            scratch.ok(&format!("merge traces/{name} -o {output}"));
            let query = "select (select count(*) from slice where category is not 'step') a, (select count(*) from flow) b, \
                         (select count(*) from stats where value > 0 and severity != 'info') c";
            assert_eq!(
                scratch.sql(output, query),
                json!([[slices as u64, arrows as u64, 0]]),
                "{name} {output}"
            );
        }
    }
}
