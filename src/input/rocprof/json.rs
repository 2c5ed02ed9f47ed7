//! rocprofv3's JSON. Records refer to names and agents by number, and the tables may come last.

use std::io::BufReader;

use foldhash::HashMap;
use serde::Deserialize;

use super::process::{Call, Dispatch, Process, Stamp, Transfer};
use crate::error::{Error, Result};
use crate::input::stream::Stream;
use crate::model::Problem;

const GPU_AGENT: i64 = 2;

#[derive(Deserialize)]
struct File {
    #[serde(rename = "rocprofiler-sdk-tool")]
    processes: Vec<Tables>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tables {
    metadata: Metadata,
    agents: Vec<Agent>,
    kernel_symbols: Vec<KernelSymbol>,
    strings: Names,
    buffer_records: Records,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    pid: Option<i64>,
    command: Vec<String>,
    node: Node,
}

#[derive(Default, Deserialize)]
struct Node {
    hostname: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
struct Handle {
    handle: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Agent {
    id: Handle,
    r#type: i64,
    logical_node_type_id: Option<i64>,
    name: String,
    product_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KernelSymbol {
    kernel_id: u64,
    formatted_kernel_name: String,
    kernel_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    /// By a record's kind.
    buffer_records: Vec<Domain>,
    marker_api: Vec<MarkerText>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Domain {
    kind: String,
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct MarkerText {
    /// The correlation id.
    key: i64,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Records {
    kernel_dispatch: Vec<Record>,
    memory_copy: Vec<Record>,
    marker_api: Vec<Record>,
    rccl_api: Vec<Record>,
    hip_api: Vec<Record>,
    hsa_api: Vec<Record>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    kind: usize,
    operation: i64,
    thread_id: i64,
    start_timestamp: Option<i64>,
    end_timestamp: Option<i64>,
    correlation_id: Correlation,
    stream_id: Option<Handle>,
    dispatch_info: Option<Box<DispatchInfo>>,
    src_agent_id: Handle,
    dst_agent_id: Handle,
    bytes: Option<i64>,
}

#[derive(Default, Deserialize)]
struct Correlation {
    internal: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DispatchInfo {
    agent_id: Handle,
    queue_id: Handle,
    kernel_id: u64,
    workgroup_size: Extent,
    grid_size: Extent,
    group_segment_size: Option<i64>,
}

#[derive(Default, Deserialize)]
struct Extent {
    x: Option<i64>,
    y: Option<i64>,
    z: Option<i64>,
}

impl Record {
    fn stamp(&self) -> Stamp {
        let correlation = self.correlation_id.internal;
        Stamp { start: self.start_timestamp, end: self.end_timestamp, correlation }
    }

    fn stream(&self) -> Option<i64> {
        self.stream_id.map(|stream| stream.handle as i64)
    }
}

impl Names {
    /// A record's domain and its operation.
    fn of(&self, record: &Record) -> (&str, &str) {
        let Some(domain) = self.buffer_records.get(record.kind) else { return ("", "unknown") };
        let operation = domain.operations.get(record.operation as usize);
        (&domain.kind, operation.map_or("unknown", String::as_str))
    }
}

pub fn read(stream: Stream) -> Result<Vec<Process>> {
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(stream));
    let file = File::deserialize(&mut parser).map_err(|error| {
        let what = if error.is_eof() { "cut short" } else { "damaged" };
        Error::new(format!("rocprofv3's JSON is {what} ({error}); copy it again"))
    })?;
    let mut processes: Vec<Process> = file.processes.into_iter().map(convert).collect();
    if processes.is_empty() {
        processes.push(Process::default());
    }
    Ok(processes)
}

fn convert(tables: Tables) -> Process {
    let Tables { metadata, agents, kernel_symbols, strings, buffer_records: records } = tables;
    let mut process = Process {
        pid: metadata.pid,
        command: metadata.command.into_iter().next().unwrap_or_default(),
        host: metadata.node.hostname,
        ..Process::default()
    };
    let mut gpus: HashMap<Handle, i64> = HashMap::default();
    for (position, agent) in (0..).zip(agents.into_iter().filter(|agent| agent.r#type == GPU_AGENT))
    {
        let number = agent.logical_node_type_id.unwrap_or(position);
        gpus.insert(agent.id, number);
        let model = if agent.product_name.is_empty() { agent.name } else { agent.product_name };
        process.models.insert(number, model);
    }
    let mut kernel_names: HashMap<u64, String> = HashMap::default();
    for KernelSymbol { kernel_id, formatted_kernel_name: formatted, kernel_name } in kernel_symbols
    {
        kernel_names.insert(kernel_id, if formatted.is_empty() { kernel_name } else { formatted });
    }

    for record in records.kernel_dispatch {
        let Some(info) = &record.dispatch_info else {
            process.recorder.diagnostics.count(Problem::IncompleteEvent, 1);
            continue;
        };
        let sizes = |extent: &Extent| [extent.x, extent.y, extent.z];
        let kernel = Dispatch {
            name: kernel_names.get(&info.kernel_id).map_or("unknown kernel", String::as_str),
            gpu: gpus.get(&info.agent_id).copied().unwrap_or(0),
            queue: info.queue_id.handle as i64,
            stream: record.stream(),
            workgroup: sizes(&info.workgroup_size),
            grid: sizes(&info.grid_size),
            shared_memory: info.group_segment_size,
        };
        process.add_dispatch(record.stamp(), kernel);
    }
    for record in records.memory_copy {
        let gpu = gpus.get(&record.src_agent_id).or(gpus.get(&record.dst_agent_id));
        let copy = Transfer {
            direction: strings.of(&record).1,
            gpu: gpu.copied().unwrap_or(0),
            stream: record.stream(),
            bytes: record.bytes,
        };
        process.add_transfer(record.stamp(), copy);
    }
    let texts: HashMap<i64, &str> =
        strings.marker_api.iter().map(|text| (text.key, text.value.as_str())).collect();
    // Outer calls come first, so that they stay outside where times are equal.
    for calls in [records.marker_api, records.rccl_api, records.hip_api, records.hsa_api] {
        for record in calls {
            let (domain, operation) = strings.of(&record);
            let text = record.correlation_id.internal.and_then(|id| texts.get(&id).copied());
            let call = Call { domain, operation, text, thread: record.thread_id };
            process.add_call(record.stamp(), call);
        }
    }
    process
}
