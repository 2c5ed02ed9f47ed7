//! From paths to traces: discovery, and one adapter for each format.

mod chrome;
mod collectives;
mod discover;
mod file_name;
mod npkit;
mod paddle;
mod ranks;
mod stream;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub use discover::{Discovery, Skipped, discover};
pub use npkit::{EventIds, PRESET_NAMES as NPKIT_PRESETS, dump_in};
pub use paddle::{LogChoice, PaddleLog, logs_in};
pub use ranks::{copies_beside_originals, missing_ranks, settle_ranks};
pub use stream::read_small_text;

use crate::error::{InFile, Result};
use crate::model::{Diagnostics, RankOrigin, Trace};
use stream::Stream;

/// Every input format, in the order in which they are offered a file.
static ADAPTERS: [&dyn Adapter; 3] = [&npkit::Npkit, &paddle::Paddle, &chrome::Chrome];

trait Adapter: Sync {
    fn name(&self) -> &'static str;

    /// Claims a file by its lower-case name alone, for formats whose content has no mark.
    fn claim_name(&self, _name: &str) -> Option<Claim> {
        None
    }

    /// Claims a file by its first bytes, after decompression.
    fn claim_content(&self, _name: &str, _head: &[u8]) -> Option<Claim> {
        None
    }

    /// Sees all claimed files at once, to group them or to number them.
    fn arrange(&self, items: Vec<Item>) -> Result<Vec<Item>> {
        Ok(items)
    }

    fn read(&self, item: &Item, options: &ReadOptions) -> Result<Vec<Trace>>;
}

#[derive(Clone, Copy, Debug, Default)]
struct Claim {
    maker: Maker,
    /// Only reading it will tell whether it is a trace.
    doubtful: bool,
    rank: Option<u32>,
}

/// What wrote a file. All but a profiler made it from other traces.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Maker {
    #[default]
    Profiler,
    Tracebraid,
    OtherTool,
}

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub npkit_ids: Option<EventIds>,
    pub npkit_warmup: u32,
    /// The bytes of JSON that one thread parses at a time; results do not depend on it.
    pub chunk_bytes: Option<usize>,
}

impl ReadOptions {
    /// The header that the event ids came from, which is an input too.
    pub fn header_path(&self) -> Option<&PathBuf> {
        self.npkit_ids.as_ref()?.header.as_ref()
    }
}

/// What one call of an adapter reads: a file, or one rank's files in a dump.
pub struct Item {
    adapter: &'static dyn Adapter,
    claim: Claim,
    pub path: PathBuf,
    pub files: Vec<PathBuf>,
    /// The file or folder that is converted as a whole with this item in it.
    pub unit: PathBuf,
    /// The folder below which `convert` mirrors the path of `unit`.
    pub root: PathBuf,
    /// An estimate of the memory that the item takes once it is read.
    pub weight: usize,
    diagnostics: Diagnostics,
    /// A pipe can be opened only once, so the stream that was sniffed is kept.
    pipe: Mutex<Option<Stream>>,
}

impl Item {
    /// The rank, if the name or the header tells it.
    pub fn rank(&self) -> Option<u32> {
        self.claim.rank
    }

    /// A failure to read this item only means that it is no trace.
    pub fn is_doubtful(&self) -> bool {
        self.claim.doubtful
    }

    pub fn is_pipe(&self) -> bool {
        self.pipe.lock().is_ok_and(|pipe| pipe.is_some())
    }

    pub fn read(&self, options: &ReadOptions) -> Result<Vec<Trace>> {
        let mut traces = self.adapter.read(self, options).in_file(&self.path)?;
        for trace in &mut traces {
            trace.source.path.clone_from(&self.path);
            if trace.source.rank.is_none() && trace.source.rank_origin == RankOrigin::Order {
                trace.source.rank = self.claim.rank;
                if self.claim.rank.is_some() {
                    trace.source.rank_origin = RankOrigin::FileName;
                }
            }
            trace.diagnostics.absorb(&self.diagnostics);
            trace.collectives = collectives::find(trace);
        }
        Ok(traces)
    }

    fn new(adapter: &'static dyn Adapter, claim: Claim, path: &Path) -> Self {
        Self {
            adapter,
            claim,
            path: path.to_owned(),
            files: vec![path.to_owned()],
            unit: path.to_owned(),
            root: folder_of(path).to_owned(),
            weight: stream::estimated_size(path) / 2,
            diagnostics: Diagnostics::default(),
            pipe: Mutex::new(None),
        }
    }

    fn is_original(&self) -> bool {
        self.claim.maker == Maker::Profiler && !self.claim.doubtful
    }

    fn open(&self) -> Result<Stream> {
        let kept = self.pipe.lock().ok().and_then(|mut pipe| pipe.take());
        kept.map_or_else(|| Stream::open(&self.path), Ok)
    }
}

/// The folder that holds `path`; `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn lower_case_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Takes a name in lower case.
fn without_compression(name: &str) -> &str {
    name.trim_end_matches(".gz").trim_end_matches(".zst")
}
