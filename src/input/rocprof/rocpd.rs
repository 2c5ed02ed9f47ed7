//! rocprofv3's SQLite database. Each recording in it has a set of tables, named after its uuid.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::Value;

use super::process::{Call, Dispatch, Process, Stamp, Transfer};
use crate::error::Result;
use crate::input::database::{Database, Row};

/// How the names of each recording's tables end.
pub fn recordings(database: &Database) -> Vec<&str> {
    let names = database.table_names();
    let mut endings: Vec<&str> =
        names.filter_map(|name| name.strip_prefix("rocpd_kernel_dispatch")).collect();
    endings.sort_unstable();
    endings
}

pub fn read(database: &Database) -> Result<Vec<Process>> {
    let mut all = Vec::new();
    for ending in recordings(database) {
        let mut recording = Recording::new(database, ending);
        recording.read_names()?;
        let mut processes = recording.read_processes()?;
        recording.read_dispatches(&mut processes)?;
        recording.read_copies(&mut processes)?;
        recording.read_calls(&mut processes)?;
        all.extend(processes.into_values());
    }
    if all.is_empty() {
        all.push(Process::default());
    }
    Ok(all)
}

/// By their key in the table of processes.
type Processes = BTreeMap<i64, Process>;

/// What a record shares with the call that it belongs to.
struct Event {
    domain: Option<i64>,
    /// The column `correlation_id` holds the user's own id, which is nearly always 0.
    correlation: Option<i64>,
    marker_text: Option<Box<str>>,
}

struct Recording<'a> {
    database: &'a Database,
    ending: &'a str,
    strings: HashMap<i64, String>,
    events: HashMap<i64, Event>,
    /// Each GPU agent's number among the GPUs.
    gpus: HashMap<i64, i64>,
    models: BTreeMap<i64, String>,
}

/// Every table of records starts with these. Its own columns are read from [`OWN`] on.
const COMMON: [&str; 5] = ["pid", "start", "end", "event_id", "tid"];
const OWN: usize = COMMON.len();

impl<'a> Recording<'a> {
    fn new(database: &'a Database, ending: &'a str) -> Self {
        Self {
            database,
            ending,
            strings: HashMap::default(),
            events: HashMap::default(),
            gpus: HashMap::default(),
            models: BTreeMap::new(),
        }
    }

    fn table(&self, name: &str) -> String {
        format!("rocpd_{name}{}", self.ending)
    }

    fn string(&self, key: Option<i64>) -> &str {
        key.and_then(|key| self.strings.get(&key)).map_or("", String::as_str)
    }

    fn gpu(&self, agent: Option<i64>) -> Option<i64> {
        self.gpus.get(&agent?).copied()
    }

    fn read_names(&mut self) -> Result<()> {
        self.strings = self.database.texts(&self.table("string"), "id", "string")?;
        let columns = ["id", "category_id", "stack_id", "extdata"];
        self.database.scan(&self.table("event"), &columns, |row| {
            let data = row.bytes(3).filter(|data| data.len() > "{}".len());
            let data: Option<Value> = data.and_then(|data| serde_json::from_slice(data).ok());
            let marker_text = data.and_then(|data| Some(data["message"].as_str()?.into()));
            let event = Event { domain: row.integer(1), correlation: row.integer(2), marker_text };
            self.events.insert(row.integer(0).unwrap_or(0), event);
        })?;
        let columns = ["id", "type", "type_index", "product_name", "name"];
        self.database.scan(&self.table("info_agent"), &columns, |row| {
            if let (Some(id), Some(b"GPU"), Some(gpu)) =
                (row.integer(0), row.bytes(1), row.integer(2))
            {
                self.gpus.insert(id, gpu);
                let model = row.text(3).filter(|product| !product.is_empty()).or(row.text(4));
                self.models.extend(model.map(|model| (gpu, model.into_owned())));
            }
        })
    }

    fn read_processes(&self) -> Result<Processes> {
        let hosts = self.database.texts(&self.table("info_node"), "id", "hostname")?;
        let mut processes = Processes::new();
        let columns = ["id", "pid", "nid", "command", "environment"];
        self.database.scan(&self.table("info_process"), &columns, |row| {
            let mut process = Process {
                pid: row.integer(1),
                host: row.integer(2).and_then(|node| hosts.get(&node).cloned()),
                command: row.text(3).unwrap_or_default().into_owned(),
                models: self.models.clone(),
                ..Process::default()
            };
            let variables: BTreeMap<String, Value> =
                serde_json::from_slice(row.bytes(4).unwrap_or_default()).unwrap_or_default();
            for (key, value) in variables {
                process.environment.note(&key, &value.to_string());
            }
            processes.insert(row.integer(0).unwrap_or(0), process);
        })?;
        Ok(processes)
    }

    fn scan_records(
        &self,
        table: &str,
        own: &[&str],
        processes: &mut Processes,
        add: impl Fn(&Row, Stamp, &mut Process),
    ) -> Result<()> {
        self.database.scan(&self.table(table), &[&COMMON[..], own].concat(), |row| {
            let correlation = self.event(row.integer(3)).and_then(|event| event.correlation);
            let stamp = Stamp { start: row.integer(1), end: row.integer(2), correlation };
            add(&row, stamp, processes.entry(row.integer(0).unwrap_or(0)).or_default());
        })
    }

    fn event(&self, key: Option<i64>) -> Option<&Event> {
        self.events.get(&key?)
    }

    fn read_dispatches(&self, processes: &mut Processes) -> Result<()> {
        let names = self.database.texts(&self.table("info_kernel_symbol"), "id", "display_name")?;
        let columns = [
            "kernel_id",
            "agent_id",
            "queue_id",
            "stream_id",
            "workgroup_size_x",
            "workgroup_size_y",
            "workgroup_size_z",
            "grid_size_x",
            "grid_size_y",
            "grid_size_z",
            "group_segment_size",
        ];
        self.scan_records("kernel_dispatch", &columns, processes, |row, stamp, process| {
            let own = |column: usize| row.integer(OWN + column);
            let kernel = Dispatch {
                name: own(0).and_then(|id| names.get(&id)).map_or("unknown kernel", String::as_str),
                gpu: self.gpu(own(1)).unwrap_or(0),
                queue: own(2).unwrap_or(0),
                stream: own(3),
                workgroup: [own(4), own(5), own(6)],
                grid: [own(7), own(8), own(9)],
                shared_memory: own(10),
            };
            process.add_dispatch(stamp, kernel);
        })
    }

    fn read_copies(&self, processes: &mut Processes) -> Result<()> {
        let columns = ["name_id", "src_agent_id", "dst_agent_id", "stream_id", "size"];
        self.scan_records("memory_copy", &columns, processes, |row, stamp, process| {
            let own = |column: usize| row.integer(OWN + column);
            let gpu = self.gpu(own(1)).or(self.gpu(own(2))).unwrap_or(0);
            let copy =
                Transfer { direction: self.string(own(0)), gpu, stream: own(3), bytes: own(4) };
            process.add_transfer(stamp, copy);
        })
    }

    fn call(&self, event: Option<i64>, operation: Option<i64>, thread: Option<i64>) -> Call<'_> {
        let event = self.event(event);
        Call {
            domain: self.string(event.and_then(|event| event.domain)),
            operation: self.string(operation),
            text: event.and_then(|event| event.marker_text.as_deref()),
            thread: thread.unwrap_or(0),
        }
    }

    fn read_calls(&self, processes: &mut Processes) -> Result<()> {
        self.scan_records("region", &["name_id"], processes, |row, stamp, process| {
            process.add_call(stamp, self.call(row.integer(3), row.integer(OWN), row.integer(4)));
        })?;

        // Marks and calls of no length are samples, whose track tells the thread.
        let mut tracks = HashMap::default();
        self.database.scan(&self.table("track"), &["id", "pid", "tid", "name_id"], |row| {
            tracks.insert(row.integer(0), [1, 2, 3].map(|column| row.integer(column)));
        })?;
        self.database.scan(&self.table("sample"), &["track_id", "timestamp", "event_id"], |row| {
            let [pid, thread, name] = tracks.get(&row.integer(0)).copied().unwrap_or_default();
            let correlation = self.event(row.integer(2)).and_then(|event| event.correlation);
            let stamp = Stamp { start: row.integer(1), end: row.integer(1), correlation };
            let process = processes.entry(pid.unwrap_or(0)).or_default();
            process.add_call(stamp, self.call(row.integer(2), name, thread));
        })
    }
}
