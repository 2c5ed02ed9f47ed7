//! Matching collectives, and aligning clocks by them.

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::*;

/// Collectives that all ranks leave at the same, irregular times. A rank arrives `late` µs late.
fn collectives(
    name: &str,
    numbers: Range<i64>,
    clock: i64,
    late: i64,
    args: impl Fn(i64) -> Value,
) -> Vec<Value> {
    let call = |number: i64| {
        let end = 5_000_000 + number * 1000 + number * number * 37 % 400;
        with(kernel(name, 0, clock + end - 300 + late, 300 - late), json!({"args": args(number)}))
    };
    numbers.map(call).collect()
}

fn all_reduces(numbers: Range<i64>, clock: i64, late: i64) -> Vec<Value> {
    collectives("ncclDevKernel_AllReduce_Sum_f32_RING_LL", numbers, clock, late, |_| json!({}))
}

fn in_group(group: &str, numbers: Range<i64>, clock: i64) -> Vec<Value> {
    let args = |number| json!({"Collective name": "allreduce", "Process Group Name": group, "Seq": number, "Group size": 2, "In msg nelems": 75_000, "dtype": "Float"});
    collectives("ncclDevKernel_Generic", numbers, clock, 0, args)
}

fn offsets(scratch: &Scratch, arguments: &str) -> Value {
    column(list(&scratch.json(&format!("collectives {arguments}"))["ranks"]), "offset_us")
}

#[test]
fn captures_that_begin_and_end_apart_are_lined_up() {
    let scratch = Scratch::new();
    for (rank, numbers, clock, late) in
        [(0, 2..12, 0, 0), (1, 0..9, 400, 0), (2, 5..14, -3_000_000, 200)]
    {
        scratch.write_trace(&format!("job/{rank}.json"), rank, all_reduces(numbers, clock, late));
    }
    assert_contains(&scratch.ok("merge job -o -").stderr, "--align collectives corrects this");
    let result = scratch.json("collectives job --align collectives");
    assert_eq!(
        columns(list(&result["ranks"]), "offset_us wait_us times_last"),
        json!([[0, 1400, 0], [-400, 800, 0], [3_000_000, 0, 7]])
    );
    assert_eq!(result["straggler"], 2);
    assert_eq!(
        column(list(&result["collectives"]), "members"),
        json!([1, 1, 2, 2, 2, 3, 3, 3, 3, 2, 2, 2, 1, 1])
    );
    assert_eq!(
        columns([&result["collectives"][5]], "start_skew_us end_skew_us transfer_us last_rank"),
        json!([[200, 0, 100, 2]])
    );
    let merged = scratch.ok("merge job --align collectives -o -");
    assert_contains(&merged.stderr, "rank 1: offset -400 us, spread 0 us, 7 anchors");
    assert_eq!(
        column(
            list(&validated(&merged.stdout, "perfetto-json")["tracebraid"]["sources"]),
            "offset_ns"
        ),
        json!([0, -400_000, 3_000_000_000i64])
    );
}

#[test]
fn offsets_chain_across_groups_and_are_shared_on_a_host() {
    let scratch = Scratch::new();
    let ranks = [
        ("a", in_group("x", 0..4, 0)),
        ("b", in_group("x", 1..6, 700)),
        ("b", in_group("y", 7..9, 700)),
        ("c", in_group("y", 7..9, 900)),
    ];
    for (rank, (host, events)) in ranks.into_iter().enumerate() {
        scratch.write(
            format!("job/rank{rank}.json"),
            json!({"host_name": host, "traceEvents": events}).to_string(),
        );
    }
    assert_eq!(offsets(&scratch, "job --align collectives"), json!([0, -700, -700, -900]));
    // 300 kB in 300 µs, and 2(n - 1)/n of that on the bus.
    let rows = scratch.json("collectives job");
    let keys = "group bytes algorithm_gb_per_s bus_gb_per_s includes_waiting";
    assert_eq!(
        columns(&list(&rows["collectives"])[..2], keys),
        json!([["x", 300_000, 1.0, 1.0, true], ["x", 300_000, 1.0, 1.0, false]])
    );
}

#[test]
fn broadcasts_and_point_to_point_calls_are_no_anchors() {
    let scratch = Scratch::new();
    for name in ["ncclKernel_Broadcast_RING_LL", "ncclKernel_SendRecv_RING_SIMPLE"] {
        (0..2).for_each(|rank| {
            scratch.write_trace(
                &format!("job/{rank}.json"),
                rank,
                collectives(name, 0..5, 400 * i64::from(rank), 0, |_| json!({})),
            )
        });
        assert_contains(
            &scratch.ok("merge job --align collectives -o -").stderr,
            "nothing was shifted: no sound anchor",
        );
        assert_eq!(offsets(&scratch, "job --align collectives"), json!([0, 0]));
    }
}

#[test]
fn offsets_can_be_set_by_hand_or_by_start() {
    let scratch = Scratch::new();
    (0..3).for_each(|rank| {
        scratch.write_trace(
            &format!("job/machine{rank}/t.json"),
            rank,
            all_reduces(0..3, 50 * i64::from(rank), 0),
        )
    });
    assert_eq!(
        offsets(
            &scratch,
            "job --offset 1-2=-400us --offset machine2=1.5ms --offset '*0/*.json=2ns'"
        ),
        json!([0.002, -400, 1500])
    );
    assert_eq!(offsets(&scratch, "job --align start"), json!([0, -50, -100]));
    scratch.fails("merge job --offset 9=1us -o -", "--offset 9: no source");
    assert_eq!(scratch.shell("tracebraid merge job --offset 1=400 -o -").status, Some(2));
}

#[test]
fn npkit_and_gloo_collectives_are_matched_too() {
    let scratch = Scratch::new();
    // The example's generator ends each collective within 2 µs on all channels.
    scratch.ok("merge examples/npkit --offset 1=5ms -o shifted.json");
    assert_near(&offsets(&scratch, "shifted.json --align collectives")[1], 0.0, 2.0);
    let result = scratch.json("collectives examples/kineto");
    // The model's 136,714 parameters, in one bucket of floats.
    assert_eq!(
        columns(list(&result["summary"]), "kind bytes count"),
        json!([["all_reduce", 546_856, 3]])
    );
    assert_eq!(result["straggler"], 1);
}

fn waits(scratch: &Scratch, arguments: &str) -> Value {
    columns(
        list(&scratch.json(&format!("collectives {arguments}"))["ranks"]),
        "offset_us collectives wait_us",
    )
}

#[test]
fn a_collective_missing_in_the_middle_or_a_whole_cycle_missing_invents_no_wait() {
    let scratch = Scratch::new();
    scratch.write_trace("gap/0.json", 0, all_reduces(0..40, 0, 0));
    scratch.write_trace(
        "gap/1.json",
        1,
        [all_reduces(0..20, 400, 0), all_reduces(21..40, 400, 0)].concat(),
    );
    assert_eq!(waits(&scratch, "gap --align collectives"), json!([[0, 39, 0], [-400, 39, 0]]));
    for (folder, cycle) in [
        ("order", (|numbers| all_reduces(numbers, 0, 0)) as fn(_) -> _),
        ("numbers", |numbers| in_group("x", numbers, 0)),
    ] {
        for (name, rank, numbers) in [("0a", 0, 0..10), ("0b", 0, 500..510), ("1b", 1, 500..510)] {
            scratch.write_trace(&format!("{folder}/{name}.json"), rank, cycle(numbers));
        }
        // Rank 0's first cycle is a run of its own.
        assert_eq!(waits(&scratch, folder), json!([[0, 0, 0], [0, 10, 0], [0, 10, 0]]));
    }
}

#[test]
fn a_pipelines_uneven_sends_do_not_disturb_its_all_reduces() {
    let scratch = Scratch::new();
    for (rank, clock, sends) in [(0, 0, 1), (1, 0, 3), (2, 400, 2)] {
        let send = |place: i64| {
            collectives("ncclDevKernel_SendRecv", 0..10, clock - 310 - 20 * place, 290, |_| {
                json!({})
            })
        };
        scratch.write_trace(
            &format!("job/{rank}.json"),
            rank,
            (0..sends).flat_map(send).chain(all_reduces(0..10, clock, 0)),
        );
    }
    assert_eq!(offsets(&scratch, "job --align collectives"), json!([0, 0, -400]));
}

#[test]
fn ranks_that_only_run_at_similar_times_are_not_aligned() {
    let scratch = Scratch::new();
    for (rank, factor) in [(0, 7919), (1, 104_729)] {
        let call = |number: i64| {
            kernel(
                "ncclDevKernel_AllReduce",
                0,
                number * 1000 + number * number * number * factor % 397,
                300,
            )
        };
        scratch.write_trace(&format!("job/{rank}.json"), rank, (0..100).map(call));
    }
    assert_contains(
        &scratch.ok("collectives job --align collectives").stderr,
        "nothing was shifted",
    );
}

#[test]
fn convert_sets_clocks_across_its_inputs() {
    let scratch = Scratch::new();
    for (name, clock) in [("a", 0), ("b", 5000)] {
        scratch.write(format!("job/{name}.json"), json!(all_reduces(0..8, clock, 0)).to_string());
    }
    for flags in ["--align collectives", "--offset 1=-5ms"] {
        scratch.ok(&format!("convert job {flags} --format chrome-json --out-dir out"));
        let ends = |name| column(slices(&scratch.read_json(name)), "ts");
        assert_eq!(ends("out/b.chrome.json"), ends("out/a.chrome.json"), "{flags}");
    }
    scratch.fails("convert job --offset 9=1s --out-dir out", "no source has this rank");
}
