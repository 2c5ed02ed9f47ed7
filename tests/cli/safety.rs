//! Nothing is lost, and text stays text.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::*;

#[test]
fn no_input_is_ever_overwritten() {
    let scratch = Scratch::new();
    scratch
        .must("cp -r examples/{kineto,npkit} .; ln kineto/rank0* hard; ln -s kineto/rank1* soft");
    scratch.write("rules.toml", "rule = []");
    for arguments in [
        "merge kineto -o hard",
        "merge - -o hard < hard",
        "merge kineto --ranks 0 -o soft",
        "merge npkit -o npkit/gpu_clock_rate_rank_0",
        "merge npkit --npkit-header npkit/npkit_event.h -o npkit/npkit_event.h",
        "report kineto --rules rules.toml -o rules.toml",
    ] {
        scratch.fails(arguments, "one of the inputs");
    }
    scratch.must("diff -r kineto examples/kineto && diff -r npkit examples/npkit");
    scratch.ok("convert kineto --out-dir out");
    scratch.fails("convert out --out-dir out", "one of the inputs");
    scratch.write("cut.json", "{\"traceEv");
    scratch.fails("merge kineto cut.json --keep-going -o cut.json", "one of the inputs");
}

#[test]
fn a_failed_write_leaves_the_earlier_file_and_nothing_else() {
    let scratch = Scratch::new();
    scratch.write("out/t.json", "earlier");
    let run = scratch.shell("ulimit -f 8; tracebraid merge examples/kineto -o out/t.json");
    assert_eq!(run.status, Some(1));
    assert_contains(&run.stderr, "out/t.json: File too large");
    assert_eq!(
        (scratch.must("ls -A out").stdout, scratch.read("out/t.json")),
        ("t.json\n".into(), "earlier".into())
    );
}

#[test]
fn a_signal_leaves_no_partial_file() {
    let scratch = Scratch::new();
    let events: Vec<String> =
        (0..300_000).map(|start| host("cpu_op", "a", start, 1).to_string()).collect();
    for (signal, leftovers) in [("INT", 0), ("TERM", 0), ("KILL", 1)] {
        scratch.write("out/t.json.gz", "earlier");
        let mut command = Command::new(BINARY);
        command
            .args(["merge", "-", "-o", "out/t.json.gz", "--threads", "1"])
            .current_dir(scratch.path(""))
            .stdin(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(events.join("\n").as_bytes()).unwrap();
        scratch.must(&format!(
            "until compgen -G 'out/.tracebraid*'; do kill -0 {0}; done; kill -{signal} {0}",
            child.id()
        ));
        assert_eq!(child.wait().unwrap().code(), None);
        assert_eq!(scratch.read("out/t.json.gz"), "earlier");
        assert_eq!(scratch.path("out").read_dir().unwrap().count(), 1 + leftovers);
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let scratch = Scratch::new();
    for arguments in [
        "merge examples/kineto -o -",
        "layers examples/kineto --json",
        "steps examples/paddle --csv",
        "completions bash",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Command::new(BINARY)
            .arg("-q")
            .args(arguments.split(' '))
            .current_dir(scratch.path(""))
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{arguments}");
    }
}

#[test]
fn names_steer_no_terminal_and_start_no_formula() {
    let scratch = Scratch::new();
    let name = "=cmd()\x1b[2J\u{9b}\x07";
    let args = json!({"args": {"correlation": 1, "Collective name": "allreduce", "Process Group Name": name}});
    let events = [
        marker("ProfilerStep#1", 0, 9),
        host("python_function", &format!("nn.Module: {name}"), 0, 9),
        launch(1, 1),
        with(kernel(&format!("{name}ncclKernel"), 1, 5, 1), args),
    ];
    scratch.write(
        format!("job/{name}.json"),
        json!({"host_name": name, "traceEvents": events}).to_string(),
    );
    scratch.write(format!("job/{name}.txt"), "other");
    for command in ["info", "steps --sequence 0", "layers --table model", "collectives"] {
        for form in ["", "--csv"] {
            let run = scratch.ok(&format!("{command} job {form}"));
            assert!(
                !(run.stdout.clone() + &run.stderr).contains(|c: char| c.is_control() && c != '\n'),
                "{command} {form}"
            );
            assert_contains(
                &run.stdout,
                if form.is_empty() { "=cmd()\\u{1b}[2J" } else { ",'=cmd()" },
            );
            assert!(form.is_empty() || !run.stdout.contains(",="));
        }
    }
}
