//! Finds the traces among files, folders and globs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::WalkDir;

use super::blob::Blob;
use super::stream::Stream;
use super::{ADAPTERS, Item, Maker, folder_of, lower_case_name, without_compression};
use crate::error::{Error, InFile, Result};

const HEAD_BYTES: usize = 16 << 10;
/// A file that the user named gets a longer look: a log can start with much other output.
const NAMED_HEAD_BYTES: usize = 8 << 20;
const NOT_A_TRACE: &str = "not a Chrome JSON trace, a Paddle workerlog or part of an NPKit dump";
const LOST_RANK: &str = "it is named like the traces beside it, but is none. An error page or a Git LFS pointer may stand in its place";

#[derive(Clone, Debug)]
pub struct Skipped {
    pub path: PathBuf,
    pub reason: String,
    /// It was a recording, but an empty one.
    pub is_notable: bool,
}

impl Skipped {
    pub fn new(path: &Path, reason: impl Into<String>) -> Self {
        Self { path: path.to_owned(), reason: reason.into(), is_notable: false }
    }

    pub fn derived(path: &Path) -> Self {
        Self::new(path, "merged or converted output beside its originals")
    }
}

#[derive(Default)]
pub struct Discovery {
    /// In the natural order of their paths.
    pub items: Vec<Item>,
    pub skipped: Vec<Skipped>,
    /// Inputs that were meant to be traces but cannot be read.
    pub failures: Vec<Error>,
}

struct Candidate {
    path: PathBuf,
    root: PathBuf,
    /// Named by the user, not found in a folder or by a glob.
    named: bool,
}

pub fn discover(inputs: &[PathBuf]) -> Result<Discovery> {
    let mut found = Discovery::default();
    let mut seen = HashSet::new();
    for input in inputs {
        let mut candidates = found.expand(input);
        candidates.retain(|file| {
            seen.insert(file.path.canonicalize().unwrap_or_else(|_| file.path.clone()))
        });
        found.admit(&candidates);
    }
    let mut claimed = std::mem::take(&mut found.items);
    // A shell expands a glob into inputs of their own. Our output is judged later, source by source.
    let originals = claimed.iter().filter(|item| item.is_original());
    let folders: HashSet<PathBuf> =
        originals.map(|item| folder_of(&item.path).to_owned()).collect();
    let is_copy = |item: &mut Item| {
        matches!(item.claim.maker, Maker::OtherTool | Maker::GraphCapture)
            && folders.contains(folder_of(&item.path))
    };
    found.skipped.extend(claimed.extract_if(.., is_copy).map(|item| Skipped::derived(&item.path)));
    for adapter in ADAPTERS {
        let own = claimed.extract_if(.., |item| item.adapter.name() == adapter.name()).collect();
        found.items.extend(adapter.arrange(own)?);
    }
    found.items.sort_by(|a, b| natural_order(&a.path, &b.path).then(a.rank().cmp(&b.rank())));
    Ok(found)
}

pub fn natural_order(a: &Path, b: &Path) -> std::cmp::Ordering {
    natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b))
}

impl Discovery {
    /// All files that were meant as inputs, readable or not.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let readable = self.items.iter().flat_map(Item::files);
        readable.chain(self.failures.iter().filter_map(Error::path))
    }

    fn skip(&mut self, path: &Path, reason: impl Into<String>) {
        self.skipped.push(Skipped::new(path, reason));
    }

    fn expand(&mut self, input: &Path) -> Vec<Candidate> {
        let is_pattern = |text: &str| text.contains(['*', '?', '[']);
        match (input.metadata(), input.to_str()) {
            (Ok(about), _) if about.is_dir() && input != Path::new("-") => self.walk(input, input),
            (Ok(_), _) | (_, Some("-")) => {
                vec![Candidate {
                    path: input.to_owned(),
                    root: folder_of(input).to_owned(),
                    named: true,
                }]
            }
            (Err(_), Some(pattern)) if is_pattern(pattern) => {
                let root: PathBuf =
                    input.iter().take_while(|part| !is_pattern(&part.to_string_lossy())).collect();
                let matches: Vec<_> = glob::glob(pattern).into_iter().flatten().flatten().collect();
                if matches.is_empty() {
                    self.failures.push(Error::new("no file matches this pattern").in_file(input));
                }
                matches.iter().flat_map(|path| self.walk(path, &root)).collect()
            }
            (Err(error), _) => {
                self.failures.push(Error::from(error).in_file(input));
                Vec::new()
            }
        }
    }

    fn walk(&mut self, start: &Path, root: &Path) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        let mut folders = HashSet::new();
        let mut entries = WalkDir::new(start)
            .follow_links(true)
            .sort_by(|a, b| natural_order(a.path(), b.path()))
            .into_iter();
        while let Some(entry) = entries.next() {
            match entry {
                // Many links to one folder would otherwise be walked once for each route.
                Ok(entry) if entry.file_type().is_dir() => {
                    if !folders.insert(entry.path().canonicalize().ok()) {
                        entries.skip_current_dir();
                    }
                }
                Ok(entry) if entry.file_type().is_file() => {
                    candidates.push(Candidate {
                        path: entry.into_path(),
                        root: root.to_owned(),
                        named: false,
                    });
                }
                Ok(entry) => self.skip(entry.path(), "not a regular file"),
                Err(error) => {
                    let path = error.path().unwrap_or(start);
                    let reason = error
                        .io_error()
                        .map_or("a loop of symbolic links".into(), ToString::to_string);
                    if has_trace_name(path) {
                        self.failures.push(Error::new(reason).in_file(path));
                    } else {
                        self.skip(path, reason);
                    }
                }
            }
        }
        candidates
    }

    /// Takes in the files of one input.
    fn admit(&mut self, candidates: &[Candidate]) {
        let results: Vec<_> = candidates.par_iter().map(recognise).collect();
        let has_originals = results.iter().flatten().flatten().any(Item::is_original);
        let mut trace_names = HashSet::new();
        for item in results.iter().flatten().flatten().filter(|item| item.is_original()) {
            trace_names.insert(name_pattern(&item.path));
        }
        for (candidate, result) in candidates.iter().zip(results) {
            let is_lost_rank = trace_names.contains(&name_pattern(&candidate.path));
            let path = &candidate.path;
            match result {
                Ok(Some(item)) if item.claim.maker != Maker::Profiler && has_originals => {
                    self.skipped.push(Skipped::derived(path));
                }
                Ok(Some(mut item)) => {
                    item.claim.doubtful &= !is_lost_rank;
                    self.items.push(item);
                }
                Ok(None) if candidate.named => {
                    self.failures.push(Error::new(NOT_A_TRACE).in_file(path))
                }
                Ok(None) if is_lost_rank => self.failures.push(Error::new(LOST_RANK).in_file(path)),
                Ok(None) => self.skip(path, "not a trace"),
                Err(error) if candidate.named || is_lost_rank || has_trace_name(path) => {
                    self.failures.push(error)
                }
                Err(error) => self.skip(path, error.reason()),
            }
        }
    }
}

/// Whether a profiler wrote this file, so that it could not be made again from others.
pub fn is_profilers_file(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    // A link's own name says nothing about a file that is known by its name.
    let Ok(path) = path.canonicalize() else { return false };
    let candidate = Candidate { path, root: PathBuf::new(), named: false };
    match recognise(&candidate) {
        Ok(Some(item)) => item.is_original() || item.claim.maker == Maker::GraphCapture,
        _ => false,
    }
}

/// A file's name without its numbers and its compression, which the ranks of a job share.
fn name_pattern(path: &Path) -> String {
    let mut pattern = String::new();
    for character in without_compression(&lower_case_name(path)).chars() {
        if !character.is_ascii_digit() {
            pattern.push(character);
        } else if !pattern.ends_with('0') {
            pattern.push('0');
        }
    }
    pattern
}

/// An unreadable or empty file of this name is a lost rank, not a bystander.
fn has_trace_name(path: &Path) -> bool {
    let name = lower_case_name(path);
    let name = without_compression(&name);
    name.ends_with(".json") || ADAPTERS.iter().any(|adapter| adapter.claim_name(name).is_some())
}

fn recognise(candidate: &Candidate) -> Result<Option<Item>> {
    let path = &candidate.path;
    let name = lower_case_name(path);
    let by_name = ADAPTERS
        .iter()
        .find_map(|&adapter| Some(Item::new(adapter, adapter.claim_name(&name)?, path)));
    let item = match by_name {
        Some(item) => Some(item),
        // What a killed run of ours was writing.
        None if name.starts_with(".tracebraid") => None,
        None => sniff(candidate, &name).in_file(path)?,
    };
    Ok(item.map(|item| Item { root: candidate.root.clone(), ..item }))
}

fn sniff(candidate: &Candidate, name: &str) -> Result<Option<Item>> {
    if [".pftrace", ".perfetto-trace"].iter().any(|end| without_compression(name).ends_with(end)) {
        return Err(Error::new(
            "Perfetto's protobuf is an output format only; name the original traces",
        ));
    }
    let mut stream = Stream::open(&candidate.path)?;
    let looks: &[usize] =
        if candidate.named { &[HEAD_BYTES, NAMED_HEAD_BYTES] } else { &[HEAD_BYTES] };
    for &length in looks {
        let head = stream.peek(length)?;
        let whole = head.len() < length;
        if whole && head.trim_ascii().is_empty() {
            let damage = stream.damage.map_or("", |_| " or its compression is damaged");
            return Err(Error::new(format!("the file is empty{damage}")));
        }
        if head.iter().all(|&byte| byte == 0) {
            return Err(Error::new(
                "the file starts with nothing but zero bytes, as after a crash",
            ));
        }
        let claimed = ADAPTERS
            .iter()
            .find_map(|&adapter| Some((adapter, adapter.claim_content(name, head)?)));
        let Some((adapter, mut claim)) = claimed else { continue };
        claim.doubtful &= !candidate.named;
        if claim.doubtful && whole {
            break;
        }
        let blobs = vec![Blob::sniffed(&candidate.path, stream)];
        return Ok(Some(Item { blobs, ..Item::new(adapter, claim, &candidate.path) }));
    }
    Ok(None)
}
