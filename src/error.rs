//! The one error type of the library.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use crate::model::Position;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job failed. The message names the file and, where there is one, the position in it.
///
/// ```
/// let error = tracebraid::Timeline::load(["no-such-folder"], &Default::default()).unwrap_err();
/// assert_eq!(error.path(), Some("no-such-folder".as_ref()));
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{}{}{cause}", prefix(.path.as_deref().map(Path::display)), prefix(*.position))]
pub struct Error {
    path: Option<PathBuf>,
    position: Option<Position>,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Io(io::Error),
    #[error("{0}")]
    Message(String),
}

fn prefix(part: Option<impl Display>) -> String {
    part.map_or_else(String::new, |part| format!("{part}: "))
}

impl Error {
    /// The file or folder that the error is about.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { path: None, position: None, cause: Cause::Message(message.into()) }
    }

    pub(crate) fn at(mut self, position: Position) -> Self {
        self.position = Some(position);
        self
    }

    /// Names the file, unless a deeper layer has named a more exact one.
    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.to_owned());
        self
    }

    pub(crate) fn advising(self, advice: &str) -> Self {
        Self { cause: Cause::Message(format!("{} ({advice})", self.cause)), ..self }
    }

    pub(crate) fn reason(&self) -> String {
        format!("{}{}", prefix(self.position), self.cause)
    }

    pub(crate) fn is_closed_pipe(&self) -> bool {
        matches!(&self.cause, Cause::Io(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self { path: None, position: None, cause: Cause::Io(error) }
    }
}

pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|error| error.into().in_file(path))
    }
}
