//! The bytes of one input, wherever they come from.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::stream::Stream;
use crate::error::{InFile, Result};

/// A file or a pipe. Adapters read through this, and never open a path themselves.
pub struct Blob {
    pub path: PathBuf,
    /// A pipe can be opened only once, so the stream that was sniffed is kept.
    pipe: Mutex<Option<Stream>>,
}

impl Blob {
    pub fn file(path: &Path) -> Self {
        Self { path: path.to_owned(), pipe: Mutex::new(None) }
    }

    /// For an input whose first bytes have been looked at through `stream`.
    pub fn sniffed(path: &Path, stream: Stream) -> Self {
        if path == Path::new("-") || !path.is_file() {
            Self { path: path.to_owned(), pipe: Mutex::new(Some(stream)) }
        } else {
            Self::file(path)
        }
    }

    pub fn is_pipe(&self) -> bool {
        self.pipe.lock().is_ok_and(|pipe| pipe.is_some())
    }

    /// Its text from the start, decompressed.
    pub fn text(&self) -> Result<Stream> {
        match self.pipe.lock().ok().and_then(|mut pipe| pipe.take()) {
            Some(stream) => Ok(stream),
            None => Stream::open(&self.path).in_file(&self.path),
        }
    }

    /// All of its bytes as they are, for a binary format that is read in any order.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        if self.is_pipe() {
            return Err(io::Error::from(io::ErrorKind::NotSeekable)).in_file(&self.path);
        }
        std::fs::read(&self.path).in_file(&self.path)
    }
}
