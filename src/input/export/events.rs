//! One source's tables of events and of flows. Only the columns that nothing else implies are read.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};

use super::damaged;
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::input::Blob;
use crate::model::export::StoredSource;
use crate::model::{
    ArgPager, Args, Flow, LAUNCH_ARROW, Nanos, Role, Slice, SliceId, Strings, Symbol, Trace,
};

const BATCH_ROWS: usize = 16 << 10;
const EVENT_COLUMNS: [&str; 12] = [
    "kind",
    "role",
    "name",
    "category",
    "start_ns",
    "duration_ns",
    "launch",
    "args",
    "key",
    "extra_fields",
    "has_rare_json",
    "depth",
];

pub fn read_events(
    file: &Blob,
    stored: &StoredSource,
    budget: Budget,
    trace: &mut Trace,
) -> Result<()> {
    let mut pager = ArgPager::default();
    let batches = open(file, stored.checksums[0], &EVENT_COLUMNS)?;
    trace.args.bytes.reserve_exact(stored.args_bytes.min(budget.wave()));
    let ids = Ids::new(stored);
    let arrow = trace.strings.intern(LAUNCH_ARROW);
    let mut event = 0;
    for batch in batches {
        let batch = batch.map_err(damaged)?;
        let launches = integers(&batch, "launch")?;
        for (row, slice) in slices_of(&batch, trace)?.into_iter().enumerate() {
            let id = ids.of(event)?;
            let slices = &mut trace.tracks[id.track()].slices;
            if slices.is_empty() {
                slices.reserve_exact(stored.tracks[id.track()].events.min(1 << 24));
            }
            slices.push(slice);
            if launches.is_valid(row) {
                let from = ids.of(launches.value(row))?;
                trace.launches.push(Flow { from, to: id, name: arrow, category: arrow });
            }
            event += 1;
        }
        pager
            .relieve(&mut trace.args, budget.args_of_one_file())
            .map_err(Error::of_temporary_file)?;
    }
    pager.finish(&mut trace.args).map_err(Error::of_temporary_file)?;
    if event as usize != stored.event_count() {
        return Err(damaged("events are missing"));
    }
    Ok(())
}

pub fn read_flows(file: &Blob, stored: &StoredSource, trace: &mut Trace) -> Result<()> {
    let ids = Ids::new(stored);
    for batch in open(file, stored.checksums[1], &["from_event", "to_event", "name", "category"])? {
        let batch = batch.map_err(damaged)?;
        let from = integers(&batch, "from_event")?;
        let to = integers(&batch, "to_event")?;
        let names = symbols(&batch, "name", &mut trace.strings)?;
        let categories = symbols(&batch, "category", &mut trace.strings)?;
        for row in 0..batch.num_rows() {
            let from = ids.of(from.value(row))?;
            let to = ids.of(to.value(row))?;
            trace.flows.push(Flow { from, to, name: names[row], category: categories[row] });
        }
    }
    Ok(())
}

/// The number of the first event of each track, and then that of all events.
struct Ids(Vec<usize>);

impl Ids {
    fn new(stored: &StoredSource) -> Self {
        let mut firsts = vec![0usize];
        for track in &stored.tracks {
            firsts.push(firsts[firsts.len() - 1].saturating_add(track.events));
        }
        Self(firsts)
    }

    fn of(&self, event: i64) -> Result<SliceId> {
        let track = self.0.partition_point(|&first| first <= event as usize) - 1;
        if track + 1 == self.0.len() {
            return Err(damaged(format!("there is no event {event}")));
        }
        Ok(SliceId::new(track, event as usize - self.0[track]))
    }
}

/// Text comes as dictionaries, so that each distinct one is looked at once. Args are all distinct.
fn open(file: &Blob, checksum: u32, columns: &[&str]) -> Result<ParquetRecordBatchReader> {
    let bytes = Bytes::from(file.bytes()?);
    if crc32fast::hash(&bytes) != checksum {
        return Err(damaged("its checksum differs"));
    }
    let found = ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new()).map_err(damaged)?;
    let mut fields = Vec::new();
    for field in found.schema().fields() {
        let data_type = match field.data_type() {
            DataType::Utf8 if field.name() == "args" => DataType::LargeUtf8,
            DataType::Utf8 => DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
            other => other.clone(),
        };
        fields.push(Field::clone(field).with_data_type(data_type));
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    let table =
        ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).map_err(damaged)?;
    let wanted = ProjectionMask::columns(table.parquet_schema(), columns.iter().copied());
    table.with_projection(wanted).with_batch_size(BATCH_ROWS).build().map_err(damaged)
}

fn column<'a, T>(
    batch: &'a RecordBatch,
    name: &str,
    cast: impl Fn(&'a dyn Array) -> Option<T>,
) -> Result<T> {
    let found = batch.column_by_name(name).and_then(|column| cast(column));
    found.ok_or_else(|| damaged(format!("it has no column {name}")))
}

fn integers<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a Int64Array> {
    column(batch, name, |array| array.as_primitive_opt::<Int64Type>())
}

/// What `meaning` makes of each row's text. No value counts as empty text.
fn decode<T: Copy>(
    batch: &RecordBatch,
    name: &str,
    mut meaning: impl FnMut(&str) -> Option<T>,
) -> Result<Vec<T>> {
    let array = column(batch, name, |array| array.as_dictionary_opt::<Int32Type>())?;
    let texts = array.values().as_string::<i32>();
    let mut known: Vec<Option<T>> = vec![None; texts.len() + 1];
    let mut decoded = Vec::with_capacity(array.len());
    for key in array.keys() {
        let place = key.map_or(texts.len(), |key| key as usize);
        if known[place].is_none() {
            known[place] = meaning(if key.is_some() { texts.value(place) } else { "" });
        }
        decoded.push(known[place].ok_or_else(|| damaged(format!("a {name} is not known")))?);
    }
    Ok(decoded)
}

fn symbols(batch: &RecordBatch, name: &str, strings: &mut Strings) -> Result<Vec<Symbol>> {
    decode(batch, name, |text| Some(strings.intern(text)))
}

fn slices_of(batch: &RecordBatch, trace: &mut Trace) -> Result<Vec<Slice>> {
    let kinds = decode(batch, "kind", Slice::kind_and_shape)?;
    let roles = decode(batch, "role", |word| {
        let known = Role::WORDS.iter().find(|(_, known)| *known == word);
        Some(known.map_or(Role::Plain, |(role, _)| *role))
    })?;
    let names = symbols(batch, "name", &mut trace.strings)?;
    let categories = symbols(batch, "category", &mut trace.strings)?;
    let extra_fields = symbols(batch, "extra_fields", &mut trace.strings)?;
    let starts = integers(batch, "start_ns")?;
    let lengths = integers(batch, "duration_ns")?;
    let keys = integers(batch, "key")?;
    let depths = column(batch, "depth", |array| array.as_primitive_opt::<Int32Type>())?;
    let are_unusual = column(batch, "has_rare_json", |array| array.as_boolean_opt())?;
    let args = column(batch, "args", |array| array.as_string_opt::<i64>())?;

    let args_start = trace.args.end();
    trace.args.bytes.extend_from_slice(args.value_data());
    let mut slices = Vec::with_capacity(batch.num_rows());
    for (row, &[from, to]) in args.value_offsets().array_windows().enumerate() {
        slices.push(Slice {
            start: Nanos::new(starts.value(row)),
            length: Nanos::new(lengths.value(row).max(0)),
            args: Args::new(
                args_start + from as usize,
                (to - from) as usize,
                are_unusual.value(row),
            ),
            key: if keys.is_valid(row) { keys.value(row) as u64 } else { 0 },
            name: names[row],
            category: categories[row],
            extra_fields: extra_fields[row],
            kind: kinds[row].0,
            shape: kinds[row].1,
            role: roles[row],
            depth: depths.value(row) as u8,
        });
    }
    Ok(slices)
}
