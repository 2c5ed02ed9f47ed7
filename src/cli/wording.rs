//! Puts the library's messages in the command line's terms.
//!
//! The library names an option as a Rust program would set it. A person at a shell needs the flag.

use std::sync::LazyLock;

use regex::{Captures, Regex};

static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"\b(Options|WriteOptions|Selection|(?:Steps|Layers|Bandwidth|Ops|Diff)Query|Align|Format)::(\w+)",
    )
    .unwrap()
});

/// For example, `Options::keep_going` becomes `--keep-going`.
pub fn with_flags(message: &str) -> String {
    OPTION.replace_all(message, |found: &Captures| flag(&found[1], &found[2])).into_owned()
}

pub fn put_flags<'a>(messages: impl IntoIterator<Item = &'a mut String>) {
    for message in messages {
        *message = with_flags(message);
    }
}

fn flag(owner: &str, name: &str) -> String {
    match (owner, name) {
        ("Align", _) => format!("--align {}", name.to_lowercase()),
        ("Format", "ChromeJson") => "--format chrome-json".into(),
        ("Format", _) => format!("{owner}::{name}"),
        (_, "by_start") => "--assign start".into(),
        (_, "drop_categories") => "--drop-category".into(),
        (_, "drop_python") => "--drop python".into(),
        _ => format!("--{}", name.replace('_', "-")),
    }
}
