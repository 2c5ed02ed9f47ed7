//! What a user should be told beside a result.

use serde::Serialize;

/// Something that was repaired, skipped, shifted or found odd.
///
/// ```
/// let dataset = tracebraid::Dataset::load(["examples/npkit"], &Default::default())?;
/// assert!(dataset.notices().iter().all(|notice| !notice.is_warning));
/// # Ok::<(), tracebraid::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Notice {
    /// What it is about.
    pub kind: NoticeKind,
    /// Whether it can make a result wrong or incomplete. Other notices only inform.
    pub is_warning: bool,
    /// A sentence for people. Its words may change between releases.
    pub text: String,
}

/// What a [`Notice`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeKind {
    /// A file or a rank that is not among the sources.
    LeftOut,
    /// What was repaired, dropped, moved or chosen within a source.
    Content,
    /// The clocks, and what was added to them.
    Clock,
    /// What a selection does not find, or how it bears on a figure.
    Selection,
    /// The file that was written.
    Output,
}

impl Notice {
    pub(crate) fn warning(kind: NoticeKind, text: impl Into<String>) -> Self {
        Self { kind, is_warning: true, text: text.into() }
    }

    pub(crate) fn remark(kind: NoticeKind, text: impl Into<String>) -> Self {
        Self { kind, is_warning: false, text: text.into() }
    }
}
