//! A scratch folder to run commands in, and made-up events to run them on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tracebraid");

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// In it, `data`, `examples`, `tools` and `traces` lead to the fixtures.
pub struct Scratch(TempDir);

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        let traces =
            std::env::var_os("TRACEBRAID_TRACES").map_or("../shared/traces".into(), PathBuf::from);
        let links = [
            ("data", "tests/data".into()),
            ("examples", "examples".into()),
            ("tools", "tests/tools".into()),
            ("traces", traces),
        ];
        for (name, target) in links {
            std::os::unix::fs::symlink(repository().join(target), scratch.path(name)).unwrap();
        }
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_trace(&self, name: &str, rank: u32, events: impl IntoIterator<Item = Value>) {
        let events: Value = events.into_iter().collect();
        self.write(
            name,
            json!({"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": events})
                .to_string(),
        );
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Runs a line of bash in which `tracebraid` is the binary under test.
    pub fn shell(&self, line: &str) -> Run {
        let path = format!(
            "{}:{}",
            Path::new(BINARY).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new("bash");
        let output = command
            .args(["-eo", "pipefail", "-c", line])
            .current_dir(self.path(""))
            .env("PATH", path)
            .env("COLUMNS", "120")
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn must(&self, line: &str) -> Run {
        let run = self.shell(line);
        assert_eq!(run.status, Some(0), "{line}\n{}{}", run.stdout, run.stderr);
        run
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Run {
        self.must(&format!("tracebraid {arguments}"))
    }

    /// Expects status 1, and `message` on stderr.
    #[track_caller]
    pub fn fails(&self, arguments: &str, message: &str) {
        let run = self.shell(&format!("tracebraid {arguments}"));
        assert_eq!(run.status, Some(1), "{arguments}\n{}", run.stderr);
        assert_contains(&run.stderr, message);
    }

    /// An analysis's result, checked against its schema.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        validated(
            &self.ok(&format!("{arguments} --json")).stdout,
            arguments.split(' ').next().unwrap(),
        )
    }

    /// The Perfetto JSON of a merge, checked against its schema.
    #[track_caller]
    pub fn merge(&self, arguments: &str) -> Value {
        validated(&self.ok(&format!("merge {arguments} -o -")).stdout, "perfetto-json")
    }

    /// The count of each kind of diagnostic of the first source.
    #[track_caller]
    pub fn diagnostics(&self, arguments: &str) -> Value {
        let info = self.json(&format!("info {arguments}"));
        list(&info["sources"][0]["diagnostics"])
            .iter()
            .map(|row| (row["kind"].as_str().unwrap(), row["count"].clone()))
            .collect()
    }

    /// The rows that Perfetto gives, each as a list.
    #[track_caller]
    pub fn sql(&self, trace: &str, query: &str) -> Value {
        let row = |line: &str| {
            serde_json::from_str::<Value>(line)
                .unwrap()
                .as_object()
                .unwrap()
                .values()
                .cloned()
                .collect::<Value>()
        };
        self.must(&format!("tools/perfetto-sql {trace} \"{query}\""))
            .stdout
            .lines()
            .map(row)
            .collect()
    }
}

#[track_caller]
pub fn validated(text: &str, schema: &str) -> Value {
    let schema =
        fs::read_to_string(repository().join(format!("schemas/{schema}.schema.json"))).unwrap();
    let value = serde_json::from_str(text).unwrap();
    jsonschema::validate(&serde_json::from_str(&schema).unwrap(), &value).unwrap();
    value
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    // Sentences are wrapped to the terminal's width.
    assert!(
        text.contains(part) || text.replace('\n', " ").contains(part),
        "{part:?} is not in:\n{text}"
    );
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!(
        (number(value) - expected).abs() <= tolerance,
        "{value} is not within {tolerance} of {expected}"
    );
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// One key of each row.
pub fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, key: &str) -> Value {
    rows.into_iter().map(|row| row[key].clone()).collect()
}

/// Several keys of each row.
pub fn columns<'a>(rows: impl IntoIterator<Item = &'a Value>, keys: &str) -> Value {
    rows.into_iter()
        .map(|row| keys.split(' ').map(|key| row[key].clone()).collect::<Value>())
        .collect()
}

/// The X events of a timeline, without its steps.
pub fn slices(trace: &Value) -> Vec<&Value> {
    list(&trace["traceEvents"])
        .iter()
        .filter(|event| event["ph"] == "X" && event["cat"] != "step")
        .collect()
}

pub fn windows(trace: &Value) -> Value {
    columns(
        list(&trace["traceEvents"]).iter().filter(|event| event["cat"] == "step"),
        "name ts dur",
    )
}

/// The names given by metadata events of one kind, without the dot that sets off Perfetto's id.
pub fn names(trace: &Value, kind: &str) -> Value {
    list(&trace["traceEvents"])
        .iter()
        .filter(|event| event["name"] == kind)
        .map(|event| event["args"]["name"].as_str().unwrap().trim_end_matches(" ·"))
        .collect()
}

pub fn host(category: &str, name: &str, start: i64, length: i64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 100, "tid": 100, "ts": start, "dur": length})
}

pub fn marker(name: &str, start: i64, length: i64) -> Value {
    host("user_annotation", name, start, length)
}

pub fn launch(correlation: u64, start: i64) -> Value {
    with(
        host("cuda_runtime", "cudaLaunchKernel", start, 1),
        json!({"args": {"correlation": correlation}}),
    )
}

pub fn kernel(name: &str, correlation: u64, start: i64, length: i64) -> Value {
    with(
        host("kernel", name, start, length),
        json!({"pid": 0, "tid": 7, "args": {"correlation": correlation}}),
    )
}

/// `event` with some fields replaced.
pub fn with(mut event: Value, fields: Value) -> Value {
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    event
}

pub fn call(name: &str, correlation: u64, start: i64, length: i64) -> Value {
    with(host("cuda_runtime", name, start, length), json!({"args": {"correlation": correlation}}))
}
