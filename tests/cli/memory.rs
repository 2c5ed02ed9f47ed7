//! Work under a budget or a limit. How little memory it takes is for the benchmark to say.

use serde_json::json;

use crate::support::*;

/// Four ranks of 6 MB, nearly all of it args.
fn write_job(scratch: &Scratch) {
    for rank in 0..4 {
        let event = |index: i64| {
            let args = json!({"args": {"note": format!("{rank} {index} {}", "x".repeat(1000))}});
            with(host("cpu_op", "op", 10 * index, 5), args)
        };
        scratch.write_trace(&format!("job/{rank}.json"), rank, (0..6000).map(event));
    }
}

#[test]
fn the_smallest_budget_gives_the_same_bytes_and_leaves_nothing_behind() {
    let scratch = Scratch::new();
    write_job(&scratch);
    for output in ["a.json", "a.pftrace"] {
        scratch.must(&format!(
            "mkdir -p spill; tracebraid merge job -o {output}
             TMPDIR=nowhere tracebraid merge job -o small-{output} --memory 32M --temp-dir spill
             cmp {output} small-{output}; rmdir spill"
        ));
    }
    // So that budget does need the folder, and the default does not.
    let run = scratch.shell("TMPDIR=nowhere tracebraid merge job -o b.json --memory 32M");
    assert_eq!(run.status, Some(1));
    assert_contains(&run.stderr, "nowhere");
    scratch.must("TMPDIR=nowhere tracebraid merge job -o b.json");
    scratch.fails("info job --temp-dir nowhere", "--temp-dir nowhere");
}

#[test]
#[cfg(target_os = "linux")]
fn under_an_address_limit_a_job_finishes_or_is_refused() {
    let scratch = Scratch::new();
    write_job(&scratch);
    scratch.must(
        "tracebraid merge job -o free.json
         (ulimit -v 450000; tracebraid merge job -o limited.json --threads 64); cmp free.json limited.json",
    );
    let event = json!({"ph": "X", "name": "a", "ts": 1, "dur": 1, "args": {"a": "x".repeat(1000)}});
    let run = scratch.shell(&format!(
        "(echo '['; yes '{event},' || true) | (ulimit -v 450000; tracebraid merge - -o endless.json)"
    ));
    assert_eq!(run.status, Some(1), "{}", run.stderr);
    assert_contains(&run.stderr, "the limit that `ulimit -v` sets");
}
