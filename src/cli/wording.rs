//! Puts the library's messages in the command line's terms.
//!
//! The library names an option as a Rust program would set it. A person at a shell needs the flag.

use crate::analysis::Outcome;
use crate::text::reword_options;

/// For example, `Options::keep_going` becomes `--keep-going`.
pub fn with_flags(message: &str) -> String {
    reword_options(message, flag)
}

pub fn put_flags(result: &mut impl Outcome) {
    for message in result.messages_mut() {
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
