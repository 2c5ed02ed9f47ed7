//! What a report says beside its events: the machine, the clock, the ranks and the names.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::payload::Schemas;
use super::{own_id, process_of};
use crate::error::Result;
use crate::input::database::Database;
use crate::input::environment::Environment;
use crate::input::recorder::Recorder;
use crate::model::Nanos;

/// The table about the export itself, as later and as earlier releases name it.
pub const EXPORT_TABLES: [&str; 2] = ["META_DATA_EXPORT", "EXPORT_META_DATA"];

/// A call of `cudaEventRecord`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventRecord {
    process: i64,
    event: i64,
    pub correlation: i64,
    pub stream: i64,
}

#[derive(Default)]
pub struct Session {
    pub host: Option<String>,
    /// What to add to the recorded times.
    pub epoch: Nanos,
    /// The process of GPU records that name none: the only one that called CUDA, else 0.
    pub only_process: i64,
    pub payloads: Schemas,
    strings: HashMap<i64, String>,
    /// The launcher's, which is not each process's own.
    environment: Environment,
    /// By process.
    mpi_ranks: HashMap<i64, u32>,
    process_names: HashMap<i64, String>,
    thread_names: HashMap<i64, Vec<(i64, String)>>,
    /// The CUDA ordinal of each GPU, and its model.
    gpus: Vec<(Option<i64>, String)>,
    event_records: BTreeSet<EventRecord>,
    /// The GPU of each process's CUDA contexts.
    context_gpus: HashMap<(Option<i64>, i64), i64>,
}

impl Session {
    pub fn read(database: &Database) -> Result<Self> {
        let mut session = Self {
            strings: database.texts("StringIds", "id", "value")?,
            epoch: read_epoch(database)?,
            payloads: Schemas::read(database)?,
            ..Self::default()
        };
        session.read_machine(database)?;
        session.read_processes(database)?;
        let columns = ["globalPid", "eventId", "correlationId", "streamId"];
        database.scan("CUPTI_ACTIVITY_KIND_CUDA_EVENT", &columns, |row| {
            if let [Some(id), Some(event), Some(correlation), Some(stream)] =
                [0, 1, 2, 3].map(|column| row.integer(column))
            {
                let process = process_of(id);
                session.event_records.insert(EventRecord { process, event, correlation, stream });
            }
        })?;
        if database.has_table("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION") {
            session.read_contexts(database)?;
        }
        Ok(session)
    }

    fn read_contexts(&mut self, database: &Database) -> Result<()> {
        database.scan(
            "CUPTI_ACTIVITY_KIND_KERNEL",
            &["globalPid", "contextId", "deviceId"],
            |row| {
                if let (Some(context), Some(gpu)) = (row.integer(1), row.integer(2)) {
                    self.context_gpus.insert((row.integer(0), context), gpu);
                }
            },
        )
    }

    pub fn gpu_of_context(&self, global_pid: Option<i64>, context: Option<i64>) -> Option<i64> {
        self.context_gpus.get(&(global_pid, context?)).copied()
    }

    fn read_machine(&mut self, database: &Database) -> Result<()> {
        for table in ["META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV"] {
            database.scan(table, &["name", "value"], |row| {
                let (Some(name), Some(value)) = (row.text(0), row.text(1)) else { return };
                if name == "Hostname" && !value.is_empty() {
                    self.host = Some(value.into_owned());
                } else if name == "DeviceEnvironment" || name.ends_with(":ENVIRONMENT_VARIABLE") {
                    for (key, value) in
                        value.split([';', '\0']).filter_map(|pair| pair.split_once('='))
                    {
                        self.environment.note(key, value);
                    }
                }
            })?;
        }
        database.scan("TARGET_INFO_GPU", &["cuDevice", "name"], |row| {
            self.gpus.extend(row.text(1).map(|model| (row.integer(0), model.into_owned())));
        })
    }

    fn read_processes(&mut self, database: &Database) -> Result<()> {
        for (id, name) in database.texts("PROCESSES", "globalPid", "name")? {
            self.process_names.insert(process_of(id), name);
        }
        database.scan("ThreadNames", &["globalTid", "nameId"], |row| {
            if let Some(id) = row.integer(0) {
                let name = self.string(row.integer(1)).to_owned();
                self.thread_names.entry(process_of(id)).or_default().push((own_id(id), name));
            }
        })?;
        database.scan("MPI_RANKS", &["globalTid", "rank"], |row| {
            if let (Some(id), Some(Ok(rank))) = (row.integer(0), row.integer(1).map(u32::try_from))
            {
                self.mpi_ranks.insert(process_of(id), rank);
            }
        })?;
        // The first and the last calls are enough to tell, and the table can be huge.
        let table = "CUPTI_ACTIVITY_KIND_RUNTIME";
        let parts = database.parts(table, 256)?;
        let mut callers = BTreeSet::new();
        for rows in parts.first().into_iter().chain(parts.last()) {
            database.scan_part(table, rows.clone(), &["globalTid"], |row| {
                callers.extend(row.integer(0).map(process_of));
            })?;
        }
        if callers.len() == 1 {
            self.only_process = callers.pop_first().unwrap_or_default();
        }
        Ok(())
    }

    pub fn string(&self, id: Option<i64>) -> &str {
        id.and_then(|id| self.strings.get(&id)).map_or("", String::as_str)
    }

    pub fn process_name(&self, process: i64) -> &str {
        self.process_names.get(&process).map_or("", String::as_str)
    }

    /// A name that the program gave through NVTX stays.
    pub fn name_threads(&self, process: i64, recorder: &mut Recorder) {
        for (tid, name) in self.thread_names.get(&process).into_iter().flatten() {
            recorder.thread_names.entry(*tid).or_insert_with(|| name.clone());
        }
    }

    /// A process may see only some of the GPUs, and number them in its own way.
    pub fn model_of(&self, gpu: i64) -> Option<&str> {
        let (_, first) = self.gpus.first()?;
        if self.gpus.iter().all(|(_, model)| model == first) {
            return Some(first);
        }
        self.gpus.iter().find(|(ordinal, _)| *ordinal == Some(gpu)).map(|(_, model)| model.as_str())
    }

    /// A process's rank, and the size of its job.
    pub fn place_of(
        &self,
        process: i64,
        recorder: &Recorder,
        is_alone: bool,
    ) -> Option<(u32, Option<u32>)> {
        let listed = self.thread_names.get(&process).into_iter().flatten().map(|(_, name)| name);
        let names = recorder.thread_names.values().chain(listed);
        let named = names.filter_map(|name| name.strip_prefix("MPI Rank ")?.parse().ok()).min();
        let launched_as = if is_alone { self.environment.place() } else { None };
        let Some(rank) = self.mpi_ranks.get(&process).copied().or(named) else {
            return launched_as;
        };
        // The environment also tells the world's size, if it is about this rank.
        match launched_as {
            Some((launched_rank, _)) if launched_rank == rank => launched_as,
            _ => Some((rank, None)),
        }
    }

    /// The latest record of `event` before the call with this correlation id.
    pub fn record_before(&self, process: i64, event: i64, correlation: i64) -> Option<EventRecord> {
        let call = EventRecord { process, event, correlation, stream: i64::MIN };
        let latest = self.event_records.range(..call).next_back()?;
        (latest.process == process && latest.event == event).then_some(*latest)
    }
}

fn read_epoch(database: &Database) -> Result<Nanos> {
    let mut is_normalised = false;
    for table in EXPORT_TABLES {
        database.scan(table, &["name", "value"], |row| {
            if row.bytes(0) == Some(b"EXPORT_PARAM_TIME_NORMALIZE") {
                is_normalised =
                    row.bytes(1).is_some_and(|value| value.eq_ignore_ascii_case(b"true"));
            }
        })?;
    }
    // Such an export has the epoch in its times already.
    if is_normalised {
        return Ok(Nanos::ZERO);
    }
    let mut epoch = None;
    database.scan("TARGET_INFO_SESSION_START_TIME", &["utcEpochNs"], |row| {
        epoch = row.integer(0).and_then(|nanos| Nanos::checked(nanos.into()));
    })?;
    Ok(epoch.unwrap_or_default())
}
