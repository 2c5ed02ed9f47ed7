//! A shard's table of sources. It is written last, so it also says that the shard is whole.

use std::path::{Path, PathBuf};

use arrow_array::cast::AsArray;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::damaged;
use crate::error::{Error, InFile, Result};
use crate::input::Blob;
use crate::model::export::{
    EXPORT_VERSION, INPUTS_KEY, Shard, StoredSource, UNREAD_KEY, VERSION_KEY,
};

pub struct StoredShard {
    pub shard: Shard,
    /// Tells one list of inputs from another.
    pub inputs: String,
    pub sources: Vec<StoredSource>,
    /// The inputs that could not be read.
    pub unread: Vec<PathBuf>,
}

pub fn read_shard(export: &Path, shard: Shard) -> Result<StoredShard> {
    read_blob(&Blob::file(&shard.file(export, "sources")), shard)
}

pub(super) fn read_blob(file: &Blob, shard: Shard) -> Result<StoredShard> {
    parse(file.bytes()?.into(), shard).in_file(&file.path)
}

fn parse(bytes: Bytes, shard: Shard) -> Result<StoredShard> {
    let table = ParquetRecordBatchReaderBuilder::try_new(bytes).map_err(damaged)?;
    let footer = |key: &str| {
        let pairs = table.metadata().file_metadata().key_value_metadata();
        let pair = pairs.and_then(|pairs| pairs.iter().find(|pair| pair.key == key));
        pair.and_then(|pair| pair.value.clone()).ok_or_else(|| damaged(format!("it has no {key}")))
    };
    let version = footer(VERSION_KEY)?;
    if version != EXPORT_VERSION.to_string() {
        return Err(Error::new(format!(
            "the export has format version {version}; a newer tracebraid is needed to read it"
        )));
    }
    let inputs = footer(INPUTS_KEY)?;
    let unread = match footer(UNREAD_KEY) {
        Ok(list) => serde_json::from_str(&list).map_err(damaged)?,
        Err(_) => Vec::new(),
    };

    let mut sources = Vec::new();
    for batch in table.build().map_err(damaged)? {
        let batch = batch.map_err(damaged)?;
        let details =
            batch.column_by_name("details").and_then(|column| column.as_string_opt::<i32>());
        for text in details.ok_or_else(|| damaged("it has no details"))? {
            let source: StoredSource =
                serde_json::from_str(text.unwrap_or_default()).map_err(damaged)?;
            if !source.is_sound() {
                return Err(damaged("a track has no process"));
            }
            sources.push(source);
        }
    }
    Ok(StoredShard { shard, inputs, sources, unread })
}
