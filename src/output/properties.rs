//! Properties of the whole pipeline, on generated traces.

use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Format, WriteSettings, write_timeline};
use crate::dataset::{Dataset, Settings, View};
use crate::error::Result;
use crate::model::{Nanos, Problem, Slice, SliceId, Trace};

/// Name, category, start, length and args.
type Shown = (String, String, i64, i64, String);

#[derive(Clone, Debug)]
struct Span {
    name: String,
    category: &'static str,
    thread: u8,
    start: i64,
    length: i64,
    correlation: u8,
    note: String,
}

impl Span {
    fn args(&self) -> Value {
        // The list looks like more events, to mislead the guess at where a chunk may start.
        json!({"correlation": self.correlation, "list": [{"name": self.note}, {"ph": "X", "ts": 1}]})
    }

    fn shown(&self) -> Shown {
        (self.name.clone(), self.category.into(), self.start, self.length, self.args().to_string())
    }

    fn text(&self, pretty: bool) -> String {
        let pid = u8::from(self.category != "kernel") * 9;
        let event = json!({"ph": "X", "cat": self.category, "name": self.name, "pid": pid, "tid": self.thread, "args": self.args()});
        let text = if pretty { format!("{event:#}") } else { event.to_string() };
        let [start, length] =
            [self.start, self.length].map(|nanos| Nanos::new(nanos).micros_text());
        format!("{}, \"ts\": {start}, \"dur\": {length}}}", &text[..text.len() - 1])
    }
}

fn spans() -> impl Strategy<Value = Vec<Span>> {
    let texts = "[a-c]{1,3}|[\"\\\\{}\\[\\],:\n a😀]{1,8}";
    let category = prop::sample::select(&["cpu_op", "cuda_runtime", "kernel"][..]);
    let span = (texts, category, 0..3u8, 0..40i64, 0..20i64, 0..6u8, texts);
    let build =
        |(name, category, thread, start, length, correlation, note): (_, _, _, i64, i64, _, _)| {
            Span {
                name,
                category,
                thread,
                start: 1_700_000_000_000_000_000 + start * 333,
                length: length * 333,
                correlation,
                note,
            }
        };
    prop::collection::vec(span.prop_map(build), 1..30)
}

fn document(spans: &[Span], pretty: bool) -> String {
    let events: Vec<String> = spans.iter().map(|span| span.text(pretty)).collect();
    format!(
        "{{\"schemaVersion\": 1, \"traceEvents\": [\n{}\n], \"traceName\": \"t\"}}",
        events.join(",\n")
    )
}

fn load(path: &Path, chunk_bytes: Option<usize>, held_bytes: Option<usize>) -> Result<Dataset> {
    let mut settings = Settings { held_bytes, ..Settings::default() };
    if held_bytes == Some(0) {
        settings.read.budget = crate::budget::Budget::none();
    }
    settings.read.chunk_bytes = chunk_bytes;
    Dataset::load(&[path.to_owned()], &settings)
}

fn show(trace: &Trace, slice: &Slice) -> Shown {
    let args = String::from_utf8(trace.args[slice.args].to_vec()).unwrap();
    let args = serde_json::from_str::<Value>(&args).unwrap().to_string();
    (
        trace.name(slice).into(),
        trace.strings[slice.category].into(),
        slice.start.get(),
        slice.length.get(),
        args,
    )
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

/// The slices, and the starts of each launch arrow's two ends.
fn content(dataset: Dataset) -> (Vec<Shown>, Vec<(Nanos, Nanos)>) {
    let read = |View { trace, .. }: View| {
        let start = |id: SliceId| trace[id].start;
        Ok((
            sorted(trace.slices().map(|slice| show(trace, slice))),
            sorted(trace.launches.iter().map(|flow| (start(flow.from), start(flow.to)))),
        ))
    };
    dataset.map(read).unwrap().remove(0)
}

proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn a_trace_survives_writing_and_reading(spans in spans(), pretty in any::<bool>()) {
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("in.json");
let output = folder.path().join("out.json.gz");
        std::fs::write(&input, document(&spans, pretty)).unwrap();
        let dataset = load(&input, None, None).unwrap();
        prop_assert_eq!(dataset.sources[0].diagnostics.damage(), None);
        let original = content(dataset);
        prop_assert_eq!(&original.0, &sorted(spans.iter().map(Span::shown)));
        for format in [Format::PerfettoJson, Format::ChromeJson] {
            let settings = WriteSettings { format, ..WriteSettings::default() };
            write_timeline(load(&input, None, None).unwrap(), &output, &settings).unwrap();
            prop_assert_eq!(&content(load(&output, None, None).unwrap()), &original);
        }
    }

    #[test]
    fn chunks_threads_and_spilling_change_nothing(
        spans in spans(),
        pretty in any::<bool>(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\"\\,{}] \x01"[..])), 0..3),
        chunk_bytes in 8..400usize,
        threads in 2..5usize,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("in.json");
let output = folder.path().join("out");
        // The padding takes the events past the first read, into the blocks that chunk size decides.
        let mut text = document(&spans, pretty).into_bytes();
        for (place, byte) in damage.iter() { *place.get_mut(&mut text[40..]) = *byte; }
        text.splice(1..1, std::iter::repeat_n(b' ', 65_400));
        std::fs::write(&input, text).unwrap();
        let run = |format, threads, chunk_bytes, held_bytes| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let written = pool.install(|| {
                let dataset = load(&input, chunk_bytes, held_bytes)?;
                let settings = WriteSettings { format, ..WriteSettings::default() };
                write_timeline(dataset.clone(), &output, &settings).map(|_| dataset.sources[0].diagnostics.clone())
            });
            written.map(|diagnostics| (diagnostics, std::fs::read(&output).unwrap())).map_err(|error| error.to_string())
        };
        for format in [Format::PerfettoJson, Format::Pftrace] {
            prop_assert_eq!(run(format, 1, None, None), run(format, threads, Some(chunk_bytes), Some(0)));
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(6))]

    #[test]
    fn a_cut_at_any_byte_keeps_exactly_the_whole_events(mut spans in spans(), pretty in any::<bool>()) {
        spans.truncate(4);
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("in.json");
let text = document(&spans, pretty);
        let end_of = |count: usize| document(&spans[..count], pretty).rfind("\n], ").unwrap();
        for cut in 0..text.len() {
            std::fs::write(&input, &text.as_bytes()[..cut]).unwrap();
            let whole = (1..=spans.len()).filter(|&count| end_of(count) <= cut).count();
            match load(&input, None, None) {
                Ok(dataset) => {
                    prop_assert!(dataset.sources[0].diagnostics.get(Problem::CutFile).is_some());
                    prop_assert_eq!(content(dataset).0, sorted(spans[..whole].iter().map(Span::shown)), "cut at {}", cut);
                }
                Err(error) => prop_assert!(whole == 0 && error.path() == Some(&*input), "cut at {cut}: {error}"),
            }
        }
    }
}
