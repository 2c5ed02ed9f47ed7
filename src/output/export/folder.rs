//! Moves shards into an export's folder, each whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind as Cause};
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, InFile, Result};
use crate::input::lower_case_name;
use crate::model::export::{LOCK_FILE, Shard};
use crate::output::file::UnfinishedFolder;

/// The tables with a file for each source, and those with one for each shard. `sources` comes last
/// in and goes first out, since a reader takes it for the whole shard.
const FOLDER_TABLES: [&str; 2] = ["flows", "events"];
const FILE_TABLES: [&str; 3] = ["tracks", "steps", "sources"];

/// A shard in a hidden folder that is laid out as an export. Dropping it removes the folder.
pub struct Staged {
    folder: UnfinishedFolder,
    shard: Shard,
}

impl Staged {
    pub fn begin(export: &Path, shard: Shard) -> Result<Self> {
        if export == Path::new("-") || export.is_file() {
            return Err(Error::request("an export is a folder, and this is none").in_file(export));
        }
        let staged = Self { folder: UnfinishedFolder::inside(export).in_file(export)?, shard };
        for table in FOLDER_TABLES {
            fs::create_dir_all(shard.folder(staged.path(), table)).in_file(export)?;
        }
        for table in FILE_TABLES {
            fs::create_dir(staged.path().join(table)).in_file(export)?;
        }
        Ok(staged)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// The whole shards in a folder.
pub fn shards_in(export: &Path) -> Vec<Shard> {
    shards_with(export, "sources")
}

fn shards_with(export: &Path, table: &str) -> Vec<Shard> {
    let entries = export.join(table).read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| Shard::of_name(&lower_case_name(&entry.path()))).collect()
}

/// Shards of two counts would hold some inputs twice.
pub fn refuse_other_count(export: &Path, own: Shard) -> Result<()> {
    let Some(other) = shards_in(export).into_iter().find(|other| other.count != own.count) else {
        return Ok(());
    };
    let message =
        format!("the folder holds shard {other} of another export; empty it, or choose another");
    Err(Error::of_kind(ErrorKind::Overwrite, message).in_file(export))
}

/// The right to change an export's folder. The system takes it back if the process dies.
pub struct Lock {
    export: PathBuf,
    _file: File,
}

impl Lock {
    pub fn take(export: &Path) -> Result<Self> {
        let path = export.join(LOCK_FILE);
        let file = File::options().append(true).create(true).open(&path).in_file(&path)?;
        match file.lock() {
            // Some cluster file systems are mounted without locks. Shards still have their own files.
            Err(error) if error.kind() != Cause::Unsupported => Err(error).in_file(&path),
            _ => Ok(Self { export: export.to_owned(), _file: file }),
        }
    }

    pub fn remove_shards(&self, is_unwanted: impl Fn(Shard) -> bool) -> Result<()> {
        let bin = UnfinishedFolder::inside(&self.export).in_file(&self.export)?;
        for table in ["sources", "events"] {
            for shard in
                shards_with(&self.export, table).into_iter().filter(|&shard| is_unwanted(shard))
            {
                self.move_out(shard, bin.path()).in_file(&self.export)?;
            }
        }
        Ok(())
    }

    /// Replaces an earlier attempt at the same shard.
    pub fn commit(&self, staged: Staged) -> Result<()> {
        let swap = || {
            self.move_out(staged.shard, staged.path())?;
            for (from, to) in
                parts(staged.shard, staged.path()).zip(parts(staged.shard, &self.export))
            {
                fs::create_dir_all(to.parent().expect("a part is in a table's folder"))?;
                rename_if_there(&from, &to)?;
            }
            Ok::<(), io::Error>(())
        };
        staged.folder.uninterrupted(swap).in_file(&self.export)
    }

    fn move_out(&self, shard: Shard, bin: &Path) -> io::Result<()> {
        let parts: Vec<PathBuf> = parts(shard, &self.export).collect();
        for (number, part) in parts.iter().enumerate().rev() {
            rename_if_there(
                part,
                &bin.join(format!("old-{}-{}-{number}", shard.index, shard.count)),
            )?;
        }
        Ok(())
    }
}

fn parts(shard: Shard, export: &Path) -> impl Iterator<Item = PathBuf> {
    let folders = FOLDER_TABLES.into_iter().map(move |table| shard.folder(export, table));
    folders.chain(FILE_TABLES.into_iter().map(move |table| shard.file(export, table)))
}

fn rename_if_there(from: &Path, to: &Path) -> io::Result<()> {
    if from.exists() { fs::rename(from, to) } else { Ok(()) }
}
