//! Exports and their shards, read back.

use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::json;

use crate::support::*;

/// What a command prints, or how it fails.
fn printed(scratch: &Scratch, arguments: &str) -> (Option<i32>, String) {
    let run = scratch.shell(&format!("tracebraid {arguments}"));
    (run.status, run.stdout)
}

fn export_in_shards(scratch: &Scratch, input: &str, count: usize) {
    let export = format!("tracebraid export {input} -o shards --shard @/{count}");
    scratch.must(&format!("rm -rf shards; seq 0 {} | xargs -P {count} -I @ {export}", count - 1));
}

fn assert_reads_back_the_same(input: &str) {
    let scratch = Scratch::new();
    scratch.ok(&format!("export {input} -o whole"));
    export_in_shards(&scratch, input, 3);
    for command in [
        "steps --json",
        "collectives --json",
        "ops --json",
        "why --json",
        "layers --json",
        "bandwidth --json",
        "info --csv",
        "merge -o -",
        "merge --format chrome-json -o -",
    ] {
        let expected = printed(&scratch, &format!("{command} {input}"));
        for export in ["whole", "shards"] {
            assert!(
                printed(&scratch, &format!("{command} {export}")) == expected,
                "{command} {input} {export}"
            );
        }
    }
    assert!(events(&scratch, "shards") == events(&scratch, "whole"), "{input}");
}

/// Every source's table of events, as any other program would read it.
fn events(scratch: &Scratch, export: &str) -> Vec<RecordBatch> {
    let mut batches = Vec::new();
    for path in scratch.must(&format!("find {export}/events -type f")).stdout.lines() {
        let file = std::fs::File::open(scratch.path(path)).unwrap();
        batches.extend(
            ParquetRecordBatchReaderBuilder::try_new(file)
                .unwrap()
                .build()
                .unwrap()
                .map(Result::unwrap),
        );
    }
    batches.sort_by_cached_key(|batch| {
        format!("{:?}", [2, 3].map(|column| batch.column(column).slice(0, 1)))
    });
    batches
}

#[test]
fn every_kind_of_input_reads_back_the_same() {
    for input in
        ["examples/kineto", "examples/paddle", "examples/npkit", "data/released/serving.json"]
    {
        assert_reads_back_the_same(input);
    }
}

#[test]
fn shards_settle_the_ranks_runs_and_steps_that_none_could_know_alone() {
    for case in [
        "suffix-rank",
        "rerun-seq",
        "replicas",
        "dup",
        "sglang-pp",
        "serving-late-capture",
        "paddle-rerun",
    ] {
        assert_reads_back_the_same(&format!("data/cases/{case}"));
    }
}

#[test]
#[ignore = "needs Perfetto and the real traces"]
fn real_jobs_read_back_the_same_and_merge_without_loss() {
    for input in ["dlrm", "nsys/before.sqlite", "ascend"] {
        assert_reads_back_the_same(&format!("traces/{input}"));
    }
    let scratch = Scratch::new();
    export_in_shards(&scratch, "traces/dlrm", 3);
    scratch.must(
        "tracebraid merge shards -o out.pftrace; tools/check-lossless out.pftrace traces/dlrm/*",
    );
}

#[test]
fn a_shard_parses_no_other_input_and_a_missing_one_is_named() {
    let scratch = Scratch::new();
    for rank in 0..3 {
        scratch.write_trace(&format!("job/rank{rank}.json"), rank, [kernel("gemm", 1, 0, 5)]);
    }
    scratch.must("mv job/rank1.json whole; echo Forbidden > job/rank1.json");
    scratch.ok("export job -o job/out --shard 2/3");
    scratch.ok("export job -o job/out --shard 0/3");
    scratch.fails("export job -o job/out --shard 1/3", "rank1.json");
    scratch.fails("steps job/out", "lacks shard 1 of 3; run it again with --shard 1/3");
    scratch.fails("export job -o job/out --shard 1/2", "of another export");
    scratch.must("mv whole job/rank1.json");
    for _ in 0..2 {
        scratch.ok("export job -o job/out --shard 1/3");
    }
    assert_eq!(column(list(&scratch.json("info job/out")["sources"]), "rank"), json!([0, 1, 2]));
    assert_eq!(scratch.must("find job/out -name '*.tmp'").stdout, "");

    scratch.ok("export job --ranks 2 -o job/out");
    assert_eq!(events(&scratch, "job/out").len(), 1);
    scratch.fails("export job/out -o job/out", "one of the inputs");
    assert_eq!(
        scratch.shell("tracebraid export job -o other --shard 0/2 --ranks 1").status,
        Some(2)
    );
}

#[test]
fn a_cut_export_has_only_the_chosen_steps_and_a_damaged_one_is_refused() {
    let scratch = Scratch::new();
    scratch.ok("export examples/kineto --steps 4 -o cut");
    let steps = |input| scratch.json(&format!("steps {input}"))["sources"][1]["steps"].clone();
    assert_eq!(
        column(list(&steps("cut")), "wall_us"),
        column(list(&steps("examples/kineto --steps 4")), "wall_us")
    );
    scratch.must("tar -czf cut.tgz cut");
    assert_eq!(steps("cut.tgz"), steps("cut"));
    scratch.must("printf damage | dd of=$(ls cut/events/*/*-1.parquet) bs=1 seek=500 conv=notrunc");
    scratch.fails("steps cut", "tracebraid-0-of-1-1.parquet: this part of the export is damaged");
    scratch.must("truncate -s 100 cut/sources/*");
    scratch.fails(
        "steps cut",
        "sources/tracebraid-0-of-1.parquet: this part of the export is damaged",
    );
}

#[test]
fn the_pinned_export_of_version_1_opens_whole_and_its_columns_stay() {
    let scratch = Scratch::new();
    let original = scratch.merge("data/released/serving.json");
    assert_eq!(scratch.merge("data/export-1")["traceEvents"], original["traceEvents"]);
    scratch.ok("export data/released/serving.json -o today");
    let [pinned, today] =
        ["data/export-1", "today"].map(|export| events(&scratch, export)[0].schema());
    assert!(today.fields().starts_with(pinned.fields()));
}

#[test]
fn shards_of_two_jobs_never_mix_but_a_job_may_be_mounted_elsewhere() {
    let scratch = Scratch::new();
    scratch.must("cp -rL examples/gpu-job/slow elsewhere");
    scratch.ok("export examples/gpu-job/slow -o out --shard 0/2");
    scratch.ok("export examples/gpu-job/fixed -o out --shard 1/2");
    scratch.fails("info out", "are not of one export");
    scratch.ok("export elsewhere -o out --shard 1/2");
    assert_eq!(list(&scratch.json("info out")["sources"]).len(), 4);
    scratch
        .fails("report out --force -o out/sources/tracebraid-0-of-2.parquet", "never overwritten");
}

#[test]
fn shards_that_are_settled_beside_their_inputs_keep_their_events() {
    let scratch = Scratch::new();
    for name in ["a", "b", "c"] {
        scratch.write(
            format!("job/{name}.json"),
            json!({"traceEvents": [kernel(name, 1, 0, 5)]}).to_string(),
        );
    }
    scratch.must("for shard in 0/2 1/2; do tracebraid export job -o ./job --shard $shard; done; rm job/*.json");
    assert_eq!(column(list(&scratch.json("info job")["sources"]), "rank"), json!([0, 1, 2]));
}

#[test]
fn an_input_that_shards_go_past_is_remembered_and_keeps_its_rank() {
    let scratch = Scratch::new();
    for name in ["a", "c", "d"] {
        let trace = json!({"traceEvents": [kernel(name, 1, 0, 5)]});
        scratch.write(format!("in/{name}.json"), trace.to_string());
    }
    scratch.write("in/b.json", r#"{"traceEvents": [{"ph": "X", "na"#);
    scratch.must(
        "for shard in 0/2 1/2; do tracebraid export in -o job --keep-going --shard $shard; done",
    );
    let info = scratch.json("info job");
    assert_eq!(column(list(&info["sources"]), "rank"), json!([0, 2, 3]));
    assert!(info.to_string().contains("could not be read when the export was made"));
}
