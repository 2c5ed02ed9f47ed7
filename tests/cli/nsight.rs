//! Nsight Systems' exports.

use rusqlite::Connection;
use serde_json::json;

use crate::support::*;

const EPOCH: i64 = 1_767_225_600_000_000_000;

/// A made-up report of one process. It launches an all-reduce that runs from `start` to 900 µs
/// after [`EPOCH`], in a session that began `began` ns after it.
fn write_report(
    scratch: &Scratch,
    name: &str,
    rank: u32,
    began: i64,
    start: i64,
    is_normalised: bool,
) -> Connection {
    let at = |time: i64| if is_normalised { EPOCH + time } else { time - began };
    let (pid, thread) = (77i64 << 24, (77i64 << 24) + 78);
    let database = Connection::open(scratch.path(name)).unwrap();
    let script = format!(
        "CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
         INSERT INTO StringIds VALUES (1, 'ncclDevKernel_Generic'), (2, 'cudaLaunchKernel_v7000');
         CREATE TABLE META_DATA_EXPORT (name TEXT, value TEXT);
         INSERT INTO META_DATA_EXPORT VALUES ('EXPORT_PARAM_TIME_NORMALIZE', '{is_normalised}');
         CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs INTEGER);
         INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES ({session});
         CREATE TABLE TARGET_INFO_SYSTEM_ENV (name TEXT, value TEXT);
         INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('Hostname', 'node{rank}'),
             ('DeviceEnvironment', 'TOKEN=do-not-copy;LOCAL_RANK=0;SLURM_PROCID={rank}');
         CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid, demangledName);
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES ({}, {}, 0, 7, 5, {pid}, 1);
         CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, eventClass, globalTid, correlationId, nameId);
         INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES ({launch}, {launched}, 0, {thread}, 5, 2), ({launch}, {launched}, 67, {thread}, 5, 2);
         CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid, jsonText);
         INSERT INTO NVTX_EVENTS VALUES ({launch}, {launched}, 59, 'ncclAllReduce', {thread}, '{{\"Message size [bytes]\": 4096}}');",
        at(start),
        at(900_000),
        session = EPOCH + began,
        launch = at(start - 9000),
        launched = at(start - 5000),
    );
    database.execute_batch(&script).unwrap();
    database
}

#[test]
fn reports_of_two_hosts_meet_on_one_clock_with_their_ranks() {
    let scratch = Scratch::new();
    write_report(&scratch, "a_4711.sqlite", 1, 0, 100_000, false);
    write_report(&scratch, "b_4712.sqlite", 0, 50_000, 700_000, true);
    let before = scratch.must("ls; cksum *.sqlite").stdout;
    let info = scratch.json("info *.sqlite");
    assert_eq!(
        columns(list(&info["sources"]), "rank host launch_arrows events"),
        json!([0, 1].map(|rank| json!([rank, format!("node{rank}"), 1, {"annotation": 1, "kernel": 1, "runtime_call": 1}])))
    );
    let found = scratch.json("collectives *.sqlite");
    assert_eq!(
        columns(list(&found["collectives"]), "kind bytes start_skew_us end_skew_us"),
        json!([["all_reduce", 4096, 600, 0]])
    );
    assert!(!scratch.merge("*.sqlite").to_string().contains("do-not-copy"));
    assert_eq!(scratch.must("ls; cksum *.sqlite").stdout, before);
}

#[test]
fn cut_locked_and_foreign_databases_are_named() {
    let scratch = Scratch::new();
    let writer = write_report(&scratch, "report.sqlite", 0, 0, 100_000, false);
    scratch.must("head -c 9000 report.sqlite > cut.sqlite; gzip -k report.sqlite");
    scratch.fails("steps cut.sqlite", "cut.sqlite: the database is cut short");
    scratch.ok("steps report.sqlite.gz");
    writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    scratch.fails("steps report.sqlite", "locked");
    Connection::open(scratch.path("shop.db")).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    scratch.fails("steps shop.db", "neither an Nsight Systems export nor");
}

#[test]
#[ignore = "needs the real traces"]
fn real_exports_have_their_reference_figures() {
    let scratch = Scratch::new();
    // Kernels, copies, memsets, calls, launched; and in ns, the span and NCCL's time.
    let expected = [
        (
            "before",
            vec![
                [1993, 510, 133, 3688, 2620, 299848812, 17172652],
                [2017, 510, 136, 3778, 2648, 298661551, 8229100],
            ],
        ),
        (
            "after",
            vec![
                [1793, 452, 121, 3338, 2358, 299251215, 9989016],
                [1794, 452, 121, 3344, 2359, 299269422, 23753085],
            ],
        ),
        ("saxpy", vec![[5, 15, 0, 57, 20, 1097327843, 0]]),
    ];
    for (name, ranks) in expected {
        let info = scratch.json(&format!("info traces/nsys/{name}.sqlite"));
        let steps = scratch.json(&format!("steps traces/nsys/{name}.sqlite"));
        let mut found = Vec::new();
        for (source, times) in list(&info["sources"]).iter().zip(list(&steps["sources"])) {
            let count = |kind: &str| source["events"][kind].as_u64().unwrap_or(0);
            let nanos = |key: &str| (number(&times["gpu"][key]) * 1e3).round() as u64;
            let launched = source["launch_arrows"].as_u64().unwrap();
            found.push([
                count("kernel"),
                count("memcpy"),
                count("memset"),
                count("runtime_call"),
                launched,
                nanos("span_us"),
                nanos("comm_us"),
            ]);
        }
        assert_eq!(found, ranks, "{name}");
    }
    for command in [
        "info",
        "why",
        "ops --json",
        "merge -o -",
        "merge --format chrome-json -o -",
        "report -o -",
    ] {
        let run = scratch.ok(&format!("{command} traces/nsys"));
        assert!(!(run.stdout + &run.stderr).contains("do-not-copy"), "{command}");
    }
}

#[test]
fn a_sync_is_on_the_gpu_of_its_context() {
    let scratch = Scratch::new();
    let script = "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD contextId;
        UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET deviceId = 3, contextId = 2;
        CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION AS
            SELECT start, end, 0 AS deviceId, contextId, streamId, globalPid, 3 AS syncType FROM CUPTI_ACTIVITY_KIND_KERNEL;";
    write_report(&scratch, "a.sqlite", 0, 0, 100_000, false).execute_batch(script).unwrap();
    let timeline = scratch.merge("a.sqlite");
    let pid = |name: &str| {
        slices(&timeline).into_iter().find(|slice| slice["name"] == name).unwrap()["pid"].clone()
    };
    assert_eq!(pid("Stream Sync"), pid("ncclDevKernel_Generic"));
}
