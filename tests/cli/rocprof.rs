//! rocprofv3's three forms. The made-up ones hold the same five records.

use rusqlite::Connection;
use serde_json::json;

use crate::support::*;

fn write_csv(scratch: &Scratch) {
    scratch.write(
        "csv/908_kernel_trace.csv",
        "\u{feff}\"Kind\",\"Agent_Id\",\"Queue_Id\",\"Kernel_Name\",\"Correlation_Id\",\"Start_Timestamp\",\"End_Timestamp\"\r\n\
         \"KERNEL_DISPATCH\",\"Agent 2\",1,\"ncclDevKernel_Generic(a, b)\",3,5000,9000\r\n",
    );
    let calls = |rows: &str| {
        format!(
            "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n{rows}\n"
        )
    };
    scratch.write(
        "csv/908_hip_api_trace.csv",
        calls("HIP_RUNTIME_API,hipLaunchKernel,908,908,3,3000,3500"),
    );
    scratch
        .write("csv/908_rccl_api_trace.csv", calls("RCCL_API,ncclAllGather,908,908,2,2000,4000"));
    scratch.write(
        "csv/908_marker_api_trace.csv",
        calls("MARKER_CORE_RANGE_API,step,908,908,1,1000,9500"),
    );
    scratch.write(
        "csv/908_memory_copy_trace.csv",
        "Kind,Direction,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n\
         MEMORY_COPY,MEMORY_COPY_HOST_TO_DEVICE,Agent 0,Agent 2,0,10000,12000\n",
    );
    scratch.write(
        "csv/908_agent_info.csv",
        "Node_Id,Agent_Type,Product_Name\n0,CPU,c\n1,CPU,c\n2,GPU,MI300X\n",
    );
}

fn write_json(scratch: &Scratch) {
    let record = |kind: u32, id: u32, start: u32, end: u32| json!({"kind": kind, "operation": 0, "thread_id": 908, "correlation_id": {"internal": id}, "start_timestamp": start, "end_timestamp": end});
    let domain = |kind: &str, operation: &str| json!({"kind": kind, "operations": [operation]});
    let process = json!({
        "metadata": {"pid": 908},
        "agents": [{"id": {"handle": 40}, "type": 1}, {"id": {"handle": 41}, "type": 2, "product_name": "MI300X"}],
        "kernel_symbols": [{"kernel_id": 8, "formatted_kernel_name": "ncclDevKernel_Generic(a, b)"}],
        "strings": {
            "buffer_records": [
                domain("HIP_RUNTIME_API", "hipLaunchKernel"), domain("RCCL_API", "ncclAllGather"),
                domain("MARKER_CORE_RANGE_API", "roctxThreadRangeA"), domain("MEMORY_COPY", "MEMORY_COPY_HOST_TO_DEVICE"),
            ],
            "marker_api": [{"key": 1, "value": "step"}],
        },
        "buffer_records": {
            "kernel_dispatch": [with(record(9, 3, 5000, 9000), json!({"dispatch_info": {"agent_id": {"handle": 41}, "kernel_id": 8}}))],
            "memory_copy": [with(record(3, 0, 10000, 12000), json!({"src_agent_id": {"handle": 40}, "dst_agent_id": {"handle": 41}}))],
            "hip_api": [record(0, 3, 3000, 3500)], "rccl_api": [record(1, 2, 2000, 4000)], "marker_api": [record(2, 1, 1000, 9500)],
        },
    });
    scratch.write("908_results.json", json!({"rocprofiler-sdk-tool": [process]}).to_string());
}

fn write_rocpd(scratch: &Scratch) {
    let tables = [
        (
            "string",
            "id, string",
            "(1, 'HIP_RUNTIME_API_EXT'), (2, 'hipLaunchKernel'), (3, 'RCCL_API'), (4, 'ncclAllGather'), (5, 'MARKER_CORE_RANGE_API'), (6, 'roctxThreadRangeA'), (7, 'MEMORY_COPY_HOST_TO_DEVICE')",
        ),
        (
            "info_process",
            "id, pid, environment",
            r#"(908, 908, '{"RANK": "5", "TOKEN": "do-not-copy"}')"#,
        ),
        (
            "info_agent",
            "id, type, type_index, product_name",
            "(0, 'CPU', 0, 'c'), (2, 'GPU', 0, 'MI300X')",
        ),
        ("info_kernel_symbol", "id, display_name", "(8, 'ncclDevKernel_Generic(a, b)')"),
        (
            "event",
            "id, category_id, stack_id, correlation_id, extdata",
            r#"(1, 5, 1, 0, '{"message": "step"}'), (2, 3, 2, 0, '{}'), (3, 1, 3, 0, '{}'), (4, 0, 3, 0, '{}')"#,
        ),
        (
            "kernel_dispatch",
            "pid, agent_id, kernel_id, start, end, event_id",
            "(908, 2, 8, 5000, 9000, 4)",
        ),
        (
            "memory_copy",
            "pid, name_id, src_agent_id, dst_agent_id, start, end",
            "(908, 7, 0, 2, 10000, 12000)",
        ),
        (
            "region",
            "pid, tid, name_id, start, end, event_id",
            "(908, 908, 6, 1000, 9500, 1), (908, 908, 4, 2000, 4000, 2), (908, 908, 2, 3000, 3500, 3)",
        ),
    ];
    let database = Connection::open(scratch.path("908_results.db")).unwrap();
    for (name, columns, rows) in tables {
        let table = format!("rocpd_{name}_0a_1b");
        database
            .execute_batch(&format!(
                "CREATE TABLE {table} ({columns}); INSERT INTO {table} VALUES {rows}"
            ))
            .unwrap();
    }
}

#[test]
fn every_form_gives_the_same_launch_step_and_collective() {
    let scratch = Scratch::new();
    write_csv(&scratch);
    write_json(&scratch);
    write_rocpd(&scratch);
    for (input, rank) in [
        ("csv", 0),
        ("csv/908_kernel_trace.csv", 0),
        ("908_results.json", 0),
        ("908_results.db", 5),
        ("908_results.*", 5),
    ] {
        let info = scratch.json(&format!("info {input}"));
        assert_eq!(
            columns(list(&info["sources"]), "rank devices launch_arrows"),
            json!([[rank, ["GPU 0: MI300X"], 1]]),
            "{input}"
        );
        let steps = &scratch.json(&format!("steps {input} --step-marker step"))["sources"][0];
        assert_eq!(columns([&steps["gpu"]], "span_us comm_us total_us"), json!([[7, 4, 6]]));
        assert_eq!(column(list(&steps["steps"]), "busy_us"), json!([4]));
        assert_eq!(
            scratch.json(&format!("collectives {input}"))["collectives"][0]["kind"],
            "all_gather"
        );
        assert!(!scratch.merge(input).to_string().contains("do-not-copy"));
    }
}

#[test]
fn cut_files_are_named() {
    let scratch = Scratch::new();
    write_csv(&scratch);
    write_json(&scratch);
    scratch.must("truncate -s -20 908_results.json csv/908_hip_api_trace.csv");
    scratch.fails("steps 908_results.json", "rocprofv3's JSON is cut short");
    assert_eq!(scratch.diagnostics("csv"), json!({"skipped_event": 1}));
}

#[test]
#[ignore = "needs the real traces"]
fn real_files_have_their_reference_figures() {
    let scratch = Scratch::new();
    for (name, kernels, times) in [
        ("results.json.gz", 43915, json!([[15122023.494, 4441741.378, 4158756.678]])),
        ("decode_kernel_trace.csv", 144, json!([[180266.42, 1857.381, 0]])),
    ] {
        let source = &scratch.json(&format!("info traces/rocprof/{name}"))["sources"][0];
        assert_eq!(source["events"], json!({"kernel": kernels}));
        assert_contains(&source["missing"].to_string(), "--hip-trace");
        let steps = scratch.json(&format!("steps traces/rocprof/{name}"));
        assert_eq!(columns([&steps["sources"][0]["gpu"]], "span_us total_us comm_us"), times);
    }
}

#[test]
fn a_table_from_a_spreadsheet_is_read_unless_its_times_were_rounded() {
    let scratch = Scratch::new();
    let header = "Agent_Id;Kernel_Name;Correlation_Id;Start_Timestamp;End_Timestamp";
    scratch.write("whole.csv", format!("{header}\n2; gemm ;1;5000;9000\n"));
    let kernels = &scratch.json("steps whole.csv")["sources"][0]["top_kernels"];
    assert_eq!(columns(list(kernels), "name time_us"), json!([["gemm", 4]]));
    scratch.write("rounded.csv", format!("{header}\n2;gemm;1;6,3E+13;6,3E+13\n"));
    scratch.fails("steps rounded.csv", "line 2: the times are not whole nanoseconds");
}

#[test]
fn one_compressed_table_stands_for_its_compressed_siblings() {
    let scratch = Scratch::new();
    write_csv(&scratch);
    let events = scratch.json("info csv")["sources"][0]["events"].clone();
    scratch.must("gzip csv/*");
    assert_eq!(scratch.json("info csv/908_kernel_trace.csv.gz")["sources"][0]["events"], events);
    scratch.must("truncate -s -4 csv/908_kernel_trace.csv.gz");
    assert_eq!(scratch.json("info csv")["sources"][0]["events"], events);
    scratch.fails("info csv --strict", "cut");
}
