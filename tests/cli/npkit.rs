//! Dumps of each producer, and dumps with parts missing.

use serde_json::{Value, json};

use crate::support::*;

const EPOCH: u64 = 1_700_000_000_000_000_000;

/// Each record is an id, a size and a stamp.
fn records(records: &[(u8, u32, u64)]) -> Vec<u8> {
    records
        .iter()
        .flat_map(|&(id, size, stamp)| {
            [&[id][..], &size.to_le_bytes(), &[0; 3], &stamp.to_le_bytes()].concat()
        })
        .collect()
}

/// A dump of one buffer.
fn dump(khz: &str, events: &[(u8, u32, u64)]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("dump/gpu_clock_rate_rank_0", khz);
    scratch.write("dump/cpu_clock_period_num_rank_0", "1");
    scratch.write("dump/cpu_clock_period_den_rank_0", "1000000000");
    scratch.write("dump/gpu_events_rank_0_buf_0", records(events));
    scratch
}

fn spans(scratch: &Scratch, flags: &str) -> Value {
    columns(slices(&scratch.merge(&format!("dump {flags}"))), "name ts dur")
}

#[test]
fn the_family_is_told_from_the_dump() {
    for (khz, [cpu_sync, gpu_sync, entry, exit], preset, name) in [
        ("1000000", [52, 51, 1, 2], "nccl", "ALL_REDUCE_RING"),
        ("1000000", [52, 51, 80, 81], "msccl-azure", "MSCCL_GENERIC_OP"),
        ("1000000.000000", [52, 51, 80, 81], "rccl", "ALL_GATHER_RING"),
        ("1000000", [44, 43, 1, 2], "msccl-microsoft", "SEND"),
        ("1000000", [2, 1, 31, 61], "mscclpp", "EXECUTOR_PUT"),
        ("1000000", [2, 1, 29, 48], "mscclpp-v0.6.0", "EXECUTOR_PUT"),
    ] {
        let scratch = dump(
            khz,
            &[(cpu_sync, 0, EPOCH), (gpu_sync, 0, 100), (entry, 8, 3100), (exit, 8, 10_100)],
        );
        assert_eq!(spans(&scratch, "--strict"), json!([[name, 0, 7]]));
        assert_contains(
            &scratch.ok("merge dump -o -").stderr,
            &format!("NPKit event ids: preset {preset},"),
        );
    }
}

#[test]
fn each_sync_sets_the_clock_and_an_event_may_be_older_than_it() {
    let scratch = dump(
        "1000",
        &[
            (52, 0, EPOCH),
            (51, 0, 500),
            (1, 8, 490),
            (2, 8, 505),
            (52, 0, EPOCH + 100_001),
            (51, 0, 7),
            (1, 8, 7),
            (2, 8, 9),
        ],
    );
    assert_eq!(
        spans(&scratch, ""),
        json!([["ALL_REDUCE_RING", 0, 15], ["ALL_REDUCE_RING", 110.001, 2]])
    );
    assert_eq!(spans(&scratch, "--npkit-warmup 1"), json!([["ALL_REDUCE_RING", 0.001, 2]]));
    assert_eq!(scratch.diagnostics("examples/npkit --npkit-warmup 999")["only_warmup"], 2);
}

#[test]
fn calibration_files_stand_in_for_sync_records() {
    let scratch = dump("25000", &[(51, 8, 1250), (52, 8, 1500)]);
    for (name, value) in
        [("gpu_cpu", EPOCH), ("gpu_gpu", 1000), ("cpu_global", EPOCH), ("cpu_local", 5000)]
    {
        scratch.write(format!("dump/clock_calibration_{name}_rank_0"), value.to_string());
    }
    scratch.write("dump/cpu_events_rank_0_channel_0", records(&[(47, 8, 7000), (48, 8, 8000)]));
    assert_eq!(
        spans(&scratch, "--strict"),
        json!([["NET_SEND", 0, 1], ["ALL_REDUCE_RING_SEND", 8, 10]])
    );
}

#[test]
fn what_is_missing_gets_a_warning() {
    let scratch = dump("10000", &[(32, 8, 10), (1, 8, 20), (200, 0, 30), (31, 8, 40), (32, 8, 90)]);
    scratch.write("dump/gpu_events_rank_0_buf_2", [0; 5]);
    let expected = json!({"unmatched_end": 1, "unmatched_begin": 1, "cut_record": 1, "unknown_event_id": 1, "missing_clock_sync": 1, "missing_event_file": 1});
    assert_eq!(scratch.diagnostics("dump"), expected);
    assert_eq!(
        spans(&scratch, ""),
        json!([["ALL_REDUCE_RING", 0, 7], ["UNKNOWN_200", 1, 0], ["SEND", 2, 5]])
    );
    assert_eq!(column(list(&scratch.json("bandwidth dump")["events"]), "name"), json!(["SEND"]));
    scratch.write("dump/gpu_clock_rate_rank_0", "fast");
    scratch.fails("info dump", "gpu_clock_rate_rank_0: expected one number");
    dump("1000", &[])
        .fails("merge dump -o out.json", "rank 0 has no events; build with ENABLE_NPKIT");
}

#[test]
fn run_statistics_sum_the_buffers_mean_rates() {
    let run = |at: u64, length: u64| {
        [(52, 0, EPOCH + at * 1000), (51, 0, at), (1, 8000, at), (2, 8000, at + length)]
    };
    let scratch = dump("1000", &[run(0, 50), run(100, 2), run(200, 4)].concat());
    scratch.write(
        "dump/gpu_events_rank_0_buf_1",
        records(&[run(0, 50), run(100, 4), run(200, 8)].concat()),
    );
    scratch.ok("npkit --npkit_dump_dir dump --output_dir out --warmup_runs 1 --gpu_run_stats True");
    assert_eq!(
        scratch.read("out/npkit_event_stats.txt"),
        "gpu_rank_0\nNPKIT_EVENT_ALL_REDUCE_RING_EXIT\tsize:8000 time: 4.5 \t bw: 4.5\n"
    );
    assert!(!scratch.path("out/npkit_event_trace.json").exists());
    scratch.ok("npkit --npkit_dump_dir dump --output_dir out --gpu_run_stats False");
    assert_eq!(list(&scratch.read_json("out/npkit_event_trace.json")["traceEvents"]).len(), 12);
}

#[test]
fn bandwidth_is_the_same_from_the_dump_and_from_json() {
    let scratch = Scratch::new();
    scratch.ok("merge data/npkit/dump -o merged.json");
    for input in ["data/npkit/dump", "data/npkit/expected/npkit_event_trace.json", "merged.json"] {
        let result =
            scratch.json(&format!("bandwidth {input} --event NPKIT_EVENT_ALL_REDUCE_RING_ENTRY"));
        let tracks = list(&result["tracks"]);
        assert_eq!(
            columns(tracks, "rank tid spans bytes"),
            json!([
                [0, 1, 3, 25165824],
                [0, 2, 3, 25165824],
                [1, 1, 3, 25165824],
                [1, 2, 3, 25165824]
            ])
        );
        tracks
            .iter()
            .zip([5.593, 5.626, 5.916, 5.623])
            .for_each(|(track, rate)| assert_near(&track["gb_per_s"], rate, rate / 1000.0));

        // Many of these have no length or share a start.
        let sends =
            scratch.json(&format!("bandwidth {input} --event net_send --ranks 1 --interval 7us"));
        let in_series: f64 =
            list(&sends["series"][0]["gb_per_s"]).iter().map(|rate| number(rate) * 7000.0).sum();
        assert_near(&in_series.into(), 48.0 * 1048576.0, 0.01);
    }
    let matrix =
        scratch.ok("bandwidth data/npkit/dump --event ALL_REDUCE_RING --tids 2 --csv").stdout;
    assert_eq!(
        matrix.lines().map(|row| (&row[..4], row.split(',').count())).collect::<Vec<_>>(),
        [("0,2,", 5), ("1,2,", 5)]
    );
    scratch.fails("bandwidth examples/kineto", "no NPKit spans");
    scratch.fails("bandwidth examples/npkit --event typo", "there is no span of TYPO; there are ");
}

/// A stale clock gives records one time. Each span's size is its place among the records.
#[test]
fn ties_keep_the_order_of_their_records() {
    let scratch = Scratch::new();
    scratch.write(
        "npkit_event.h",
        "#define NPKIT_EVENT_NET_SEND_ENTRY 0x2D\n#define NPKIT_EVENT_NET_SEND_EXIT 0x2E\n",
    );
    let mut records = Vec::new();
    for (size, entry, exit) in
        [(1u32, 5000u64, 5000u64), (2, 5000, 5000), (3, 5000, 9000), (4, 9000, 9000)]
    {
        for (id, stamp) in [(0x2d, entry), (0x2e, exit)] {
            records
                .extend([&[id][..], &size.to_le_bytes(), &[0; 3], &stamp.to_le_bytes()].concat());
        }
    }
    scratch.write("dump/cpu_events_rank_0_channel_0", records);
    scratch.write("dump/cpu_clock_period_num_rank_0", "1");
    scratch.write("dump/cpu_clock_period_den_rank_0", "1000000000");
    scratch
        .ok("npkit --npkit_dump_dir dump --npkit_event_header_path npkit_event.h --output_dir out");
    let script = scratch.read_json("out/npkit_event_trace.json");
    let edges = list(&script["traceEvents"]);
    assert_eq!(column(edges, "ph"), json!(["B", "E", "B", "E", "B", "E", "B", "E"]));
    assert!(edges.iter().all(|edge| edge["tid"] == 1000));
    for input in ["dump --npkit-header npkit_event.h", "out/npkit_event_trace.json"] {
        let timeline = scratch.merge(input);
        let args = slices(&timeline).into_iter().map(|slice| &slice["args"]);
        assert_eq!(column(args, "size"), json!([1, 2, 3, 4]), "{input}");
    }
}
