//! Public traces against their reference figures. `docs/development.md` says where they are from.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

fn assert_every_trace_is_shown_whole(output: &str) {
    let scratch = Scratch::new();
    let listing = scratch.must("ls -d traces/*.json* traces/dlrm traces/sendrecv").stdout;
    assert!(listing.lines().count() >= 18);
    for input in listing.lines() {
        scratch.ok(&format!("merge {input} --strict -o {output}"));
        let check = format!("tools/check-lossless {output} $(find {input} -type f)");
        let counts = if input.ends_with("dlrm") { "19805 slices, 2116 launch arrows" } else { "" };
        assert_contains(&scratch.must(&check).stdout, &format!("{counts}: all shown"));
    }
}

// Each format has a test of its own, so that the two run side by side.
#[test]
#[ignore = "needs Perfetto and the real traces"]
fn perfetto_shows_every_trace_whole_in_json() {
    assert_every_trace_is_shown_whole("out.json");
}

#[test]
#[ignore = "needs Perfetto and the real traces"]
fn perfetto_shows_every_trace_whole_in_protobuf() {
    assert_every_trace_is_shown_whole("out.pftrace");
}

#[test]
#[ignore = "needs Perfetto"]
fn the_lossless_check_notices_missing_args() {
    let scratch = Scratch::new();
    for output in ["out.json", "out.pftrace"] {
        scratch.ok(&format!("merge data/released/serving.json --no-args -o {output}"));
        let run =
            scratch.shell(&format!("tools/check-lossless {output} data/released/serving.json"));
        assert_eq!(run.status, Some(1));
        assert_contains(&run.stdout, "10 args missing");
    }
}

#[test]
#[ignore = "needs HolisticTraceAnalysis and the real traces"]
fn holistic_trace_analysis_reads_our_chrome_json_as_the_original() {
    let scratch = Scratch::new();
    scratch.ok("convert traces/dlrm --out-dir out --format chrome-json");
    let breakdown = |folder: &str| {
        let printed = scratch
            .must(&format!("python3 '{}/benches/peers.py' hta {folder}", repository().display()))
            .stdout;
        let mut rows: Vec<Value> = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
        rows.sort_by_key(|row| row["rank"].as_u64());
        rows
    };
    let original = breakdown("traces/dlrm");
    assert_eq!((original.len(), breakdown("out")), (8, original));
}

#[test]
#[ignore = "needs the real traces"]
fn dlrm_has_tracelens_figures() {
    let scratch = Scratch::new();
    let steps = scratch.json("steps traces/dlrm");
    let expected = json!([
        [13009, 6419, 1034, 5798, 5537, 19],
        [18749, 6428, 1246, 11336, 11056, 19],
        [11350, 7046, 1068, 3492, 3217, 19],
        [18853, 8145, 1250, 9774, 9440, 18],
        [16589, 8887, 1133, 6587, 6550, 19],
        [16392, 9121, 1041, 6251, 6211, 19],
        [11410, 7051, 1051, 3558, 3289, 19],
        [10967, 8308, 1059, 1746, 1580, 20]
    ]);
    let gpus = list(&steps["sources"]).iter().map(|source| &source["gpu"]);
    assert_eq!(
        columns(gpus, "span_us idle_us compute_us comm_us exposed_comm_us exposed_memcpy_us"),
        expected
    );

    let result = scratch.json("collectives traces/dlrm");
    let expected = json!([
        [7624, 2, 10],
        [1101, 2, 8],
        [168, 1, 7],
        [125, 2, 7],
        [223, 5, 86],
        [534, 3, 10],
        [584, 5, 20],
        [885, 7, 69]
    ]);
    assert_eq!(
        columns(list(&result["collectives"]), "start_skew_us end_skew_us transfer_us"),
        expected
    );
    assert_eq!(column(list(&result["ranks"]), "wait_us"), json!(DLRM_WAITS));
    assert!(scratch.ok("collectives traces/dlrm").stdout.starts_with("The straggler is rank 7"));
}

const DLRM_WAITS: [u32; 8] = [5580, 11125, 3280, 9571, 6370, 6041, 3342, 1534];

#[test]
#[ignore = "needs the real traces"]
fn a_shift_of_half_the_ranks_is_recovered() {
    let scratch = Scratch::new();
    for micros in [0, 400, -3_000_000] {
        for (rank, path) in scratch.must("ls traces/dlrm/*").stdout.lines().enumerate() {
            let mut trace = scratch.read_json(path);
            for event in
                trace["traceEvents"].as_array_mut().unwrap().iter_mut().filter(|_| rank >= 4)
            {
                event["ts"] = json!(event["ts"].as_i64().unwrap() + micros);
            }
            scratch.write(format!("job/{rank}.json"), trace.to_string());
        }
        assert_eq!(
            scratch.ok("collectives job").stderr.contains("--align collectives"),
            micros != 0
        );
        let result = scratch.json("collectives job --align collectives");
        for (rank, row) in list(&result["ranks"]).iter().enumerate() {
            assert_near(&row["offset_us"], if rank >= 4 { -micros as f64 } else { 0.0 }, 10.0);
            assert_near(&row["wait_us"], DLRM_WAITS[rank].into(), 8.0 * 10.0);
        }
        assert_eq!(result["straggler"], 7);
    }
    assert_contains(
        &scratch.ok("collectives traces/sendrecv --align collectives").stderr,
        "nothing was shifted",
    );
}

#[test]
#[ignore = "needs the real traces"]
fn graph_launches_gives_every_figure_of_the_decode_step_script() {
    let scratch = Scratch::new();
    let result = scratch.json("steps traces/graph-launches.json.gz --graph-launches 2 --assign start --trim --rules moe-decode --sequence 3");
    let (summary, sequence) =
        (&result["sources"][0]["summaries"][0], &result["sources"][0]["sequence"]);
    let ms = |value: &Value| format!("{:.1}", number(value) / 1e3);
    let all = |time: &Value| {
        ["mean", "median", "min", "max"]
            .map(|name| format!("{name}={}", ms(&time[format!("{name}_us")])))
            .join(" ")
    };
    let nccl = &summary["communication"];
    let mut lines = vec![
        format!("decode steps analysed: {}", summary["steps"]),
        format!("step wall ms: {}", all(&summary["wall"])),
        format!("GPU busy per step: mean={} ms", ms(&summary["busy"]["mean_us"])),
    ];
    for (name, category) in summary["categories"].as_object().unwrap() {
        let [mean, median, max] =
            ["mean_us", "median_us", "max_us"].map(|key| ms(&category["time"][key]));
        lines.push(format!(
            "{name} {mean} / {median} / {max} n={:.0}",
            number(&category["count_per_step"])
        ));
    }
    let percentiles: Vec<String> = nccl["percentiles_us"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    let [short, long] =
        ["short_kernel_share", "long_time_share"].map(|key| number(&nccl[key]) * 100.0);
    lines.extend([
        format!("SUM {}", ms(&summary["sum_us"])),
        format!("NCCL per step ms: {}", all(&nccl["per_step"])),
        format!("NCCL kernel duration percentiles us: {}", percentiles.join(" ")),
        format!("NCCL kernels <150us: {short:.0}% time share of >300us kernels: {long:.0}%"),
        format!(
            "== kernel sequence for step {} (collapsed runs), wall={}ms ==",
            sequence["number"],
            ms(&sequence["wall_us"])
        ),
    ]);
    let run = |run: &Value| {
        format!(
            "+ {:.2}ms {}us x{} {:.70}",
            number(&run["offset_us"]) / 1e3,
            run["time_us"],
            run["count"],
            run["name"].as_str().unwrap()
        )
    };
    lines.extend(list(&sequence["runs"]).iter().map(run));
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let reference = scratch.read("traces/graph-launches.steps.txt");
    let reference: Vec<String> = reference
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("== per-step"))
        .map(words)
        .collect();
    assert_eq!(lines.iter().map(|line| words(line)).collect::<Vec<_>>(), reference);
}

#[test]
#[ignore = "needs the real traces"]
fn the_steps_of_graph_launches_hold_each_gpu_event_once() {
    let scratch = Scratch::new();
    scratch.must("gzip -dc traces/graph-launches.json.gz > whole.json");
    let whole = scratch.read_json("whole.json");
    let is_work = |event: &&Value| {
        ["kernel", "gpu_memcpy", "gpu_memset"].iter().any(|category| event["cat"] == *category)
    };
    let calls = slices(&whole).into_iter().filter(|event| event["cat"] == "cuda_runtime");
    let launched: BTreeMap<_, _> =
        calls.map(|call| (call["args"]["correlation"].as_u64(), number(&call["ts"]))).collect();
    let first_step = number(
        &slices(&whole).into_iter().find(|event| event["name"] == "ProfilerStep#550").unwrap()["ts"],
    );
    let launch_of = |event: &Value| launched.get(&event["args"]["correlation"].as_u64());
    let work: Vec<&Value> = slices(&whole).into_iter().filter(is_work).collect();
    assert_eq!(work.iter().filter(|event| launch_of(event).is_none()).count(), 872);

    let identity = |event: &Value| columns([event], "name tid ts dur").to_string();
    let mut expected: Vec<String> = work
        .into_iter()
        .filter(|event| launch_of(event).is_some_and(|&time| time >= first_step))
        .map(identity)
        .collect();
    let mut found = Vec::new();
    for step in 550..555 {
        scratch.ok(&format!("merge whole.json --steps {step} --format chrome-json -o cut.json"));
        found.extend(
            slices(&scratch.read_json("cut.json")).into_iter().filter(is_work).map(identity),
        );
    }
    expected.sort();
    found.sort();
    assert!(
        found == expected,
        "{} events were found, and {} expected",
        found.len(),
        expected.len()
    );
}

#[test]
#[ignore = "needs the real traces"]
fn layers_have_the_reference_figures() {
    fn own_time(nodes: &Value, name: &str) -> f64 {
        let kernels = |node: &Value| {
            list(&node["children"])
                .iter()
                .filter(|child| list(&child["children"]).is_empty())
                .map(|child| number(&child["entry"]["cuda_time_us"]))
                .sum()
        };
        list(nodes)
            .iter()
            .map(|node| {
                own_time(&node["children"], name)
                    + if node["entry"]["name"] == name { kernels(node) } else { 0.0 }
            })
            .sum()
    }
    let scratch = Scratch::new();
    for (file, total, outermost, own) in [
        (
            "bert-modules",
            "309.437",
            json!([["BertLMHeadModel", 309.437]]),
            &[("Linear", 197.598), ("BertSdpaSelfAttention", 37.408), ("LayerNorm", 30.912)][..],
        ),
        (
            "vllm-b200-eager",
            "11665.760",
            json!([["GptOssForCausalLM", 11575.199], ["LogitsProcessor", 55.457]]),
            &[("FusedMoE", 7669.907), ("RowParallelLinear", 1664.473)],
        ),
        (
            "sglang-prefill",
            "492811.563",
            json!([["Qwen3Model", 492163.781], ["LogitsProcessor", 469.055], ["Sampler", 74.35]]),
            &[("MergedColumnParallelLinear", 243643.021)],
        ),
    ] {
        let run = scratch.ok(&format!("layers traces/{file}.json.gz --json"));
        assert_contains(&run.stderr, &format!("of {total} us of GPU time"));
        let roots = &validated(&run.stdout, "layers")["summary_stats"];
        let with_time = list(roots)
            .iter()
            .map(|root| &root["entry"])
            .filter(|entry| entry["cuda_time_us"] != 0);
        assert_eq!(columns(with_time, "name cuda_time_us"), outermost);
        own.iter().for_each(|&(name, time)| assert_near(&own_time(roots, name).into(), time, 1e-6));
    }
    let share = |flags: &str| {
        let coverage = &scratch.json(&format!(
            "layers traces/resnet-backward.json.gz traces/cpu-only.json.gz --depth 1 {flags}"
        ))["sources"][0]["coverage"];
        number(&coverage["non_comm_in_modules_us"]) / number(&coverage["non_comm_us"])
    };
    assert!(share("") < 0.5 && share("--backward") > 0.5);
}
