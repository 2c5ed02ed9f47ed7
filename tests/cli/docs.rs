//! The commands that the README, the docs and the help show.

use crate::support::*;

/// The lines of the `console` blocks.
fn commands(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    text.split("```console\n")
        .skip(1)
        .flat_map(|block| block.lines().take_while(|line| *line != "```"))
        .map(String::from)
        .collect()
}

#[test]
fn the_documented_commands_run() {
    let scratch = Scratch::new();
    // `paddle` writes beside its logs.
    scratch.must("cp -rL examples copy; rm examples; mv copy examples");
    let lines = [
        "README.md",
        "docs/commands.md",
        "docs/migrating.md",
        "docs/why.md",
        "docs/ops.md",
        "docs/diff.md",
        "docs/hang.md",
        "docs/export.md",
    ]
    .map(commands)
    .concat();
    assert!(lines.len() >= 12);
    for line in lines.iter().map(|line| line.replace("cargo run --release --", "tracebraid")) {
        if line.starts_with("tracebraid open") {
            let run = scratch.must(&format!(
                "coproc {{ exec {} --no-browser; }}; head -n 1 <&${{COPROC[0]}}; kill $COPROC_PID",
                line.split('#').next().unwrap()
            ));
            assert!(run.stdout.starts_with("http://127.0.0.1:"));
        } else if line.starts_with("tracebraid") {
            let run = scratch.must(&line);
            assert!(!run.stdout.is_empty() || run.stderr.contains("wrote "), "{line}");
        } else {
            // `make check-install` runs the ways of installing.
            assert!(
                ["make ", "cargo install ", "pip install "]
                    .iter()
                    .any(|start| line.starts_with(start)),
                "{line}"
            );
        }
    }
}

#[test]
fn the_documented_rules_file_is_valid() {
    let scratch = Scratch::new();
    let page = std::fs::read_to_string(repository().join("docs/commands.md")).unwrap();
    let rules = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    validated(&toml::from_str::<serde_json::Value>(rules).unwrap().to_string(), "rules");
    scratch.write("rules.toml", rules);
    scratch.write_trace(
        "t.json",
        0,
        [kernel("deep_ep::combine", 1, 0, 5), kernel("tiny_gemm", 2, 5, 1)],
    );
    let categories = &scratch.json("steps t.json --rules rules.toml")["sources"][0]["categories"];
    assert_eq!(
        categories.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["communication", "other"]
    );
}

#[test]
fn every_command_has_examples_and_completions() {
    let scratch = Scratch::new();
    let completions = scratch.ok("completions bash").stdout;
    for command in
        "merge convert open export info steps layers why ops diff hang bandwidth collectives report paddle npkit"
            .split(' ')
    {
        assert_contains(
            &scratch.ok(&format!("{command} --help")).stdout,
            &format!("Examples:\n  tracebraid {command} "),
        );
        assert_contains(&completions, &format!("tracebraid,{command})"));
    }
}
