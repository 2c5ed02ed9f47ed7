//! Decodes a `.pftrace` with a protobuf library, so that the format is tested without Perfetto.
//! The field numbers are those of Perfetto's `trace_packet.proto` and the files that it imports.

use std::collections::HashMap;
use std::io::Read;

use prost::Message;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, tag = "8")]
    time: u64,
    #[prost(message, optional, tag = "11")]
    event: Option<Event>,
    #[prost(message, optional, tag = "12")]
    interned: Option<Interned>,
    #[prost(bytes = "vec", tag = "50")]
    compressed: Vec<u8>,
    #[prost(message, optional, tag = "60")]
    track: Option<Named>,
}

#[derive(Message)]
struct Event {
    #[prost(message, repeated, tag = "4")]
    args: Vec<Arg>,
    #[prost(uint64, tag = "9")]
    kind: u64,
    #[prost(uint64, tag = "10")]
    name: u64,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    flows: Vec<u64>,
}

#[derive(Message)]
struct Arg {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(int64, optional, tag = "4")]
    integer: Option<i64>,
    #[prost(uint64, optional, tag = "17")]
    text: Option<u64>,
}

#[derive(Message)]
struct Interned {
    #[prost(message, repeated, tag = "2")]
    names: Vec<Named>,
    #[prost(message, repeated, tag = "3")]
    keys: Vec<Named>,
    #[prost(message, repeated, tag = "29")]
    strings: Vec<Named>,
}

#[derive(Message)]
struct Named {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
}

fn packets(bytes: &[u8]) -> Vec<Packet> {
    let mut all = Vec::new();
    for packet in Trace::decode(bytes).unwrap().packets {
        if packet.compressed.is_empty() {
            all.push(packet);
        } else {
            let mut plain = Vec::new();
            flate2::read::ZlibDecoder::new(&packet.compressed[..]).read_to_end(&mut plain).unwrap();
            all.extend(packets(&plain));
        }
    }
    all
}

#[test]
fn a_pftrace_holds_its_tracks_slices_args_and_arrows() {
    const BEGIN: u64 = 1;
    let scratch = Scratch::new();
    let mut events = vec![marker("ProfilerStep#1", 0, 50), launch(7, 1), kernel("k", 7, 5, 20)];
    let mut expected = vec![
        json!(["step1", 0, 50, {}]),
        json!(["ProfilerStep#1", 0, 50, {}]),
        json!(["cudaLaunchKernel", 1, 2, {"correlation": 7}]),
    ];
    // Names and keys that repeat, but not always in one order, mislead the writer's guesses.
    for (start, name) in (10..).zip(["a", "b", "a", "b", "b", "ab", "a", "ab", "b"]) {
        let args = json!({name: start, "text": name});
        events.push(with(host("cpu_op", name, start, 1), json!({"args": args})));
        expected.push(json!([name, start, start + 1, args]));
    }
    expected.push(json!(["k", 5, 25, {"correlation": 7}]));
    scratch.write_trace("t.json", 0, events);
    scratch.ok("merge t.json -o t.pftrace");

    let mut texts = HashMap::new();
    let mut tracks = Vec::new();
    let mut slices: Vec<Value> = Vec::new();
    let mut flows = Vec::new();
    for packet in packets(&std::fs::read(scratch.path("t.pftrace")).unwrap()) {
        tracks.extend(packet.track.map(|track| track.name));
        if let Some(Interned { names, keys, strings }) = packet.interned {
            for (table, entries) in [("name", names), ("key", keys), ("string", strings)] {
                texts.extend(entries.into_iter().map(|entry| ((table, entry.id), entry.name)));
            }
        }
        let Some(event) = packet.event else { continue };
        if event.kind != BEGIN {
            // Each slice's end follows its beginning at once.
            slices.last_mut().unwrap()[2] = json!(packet.time / 1000);
            continue;
        }
        let mut args = json!({});
        for arg in event.args {
            args[&texts[&("key", arg.key)]] = match arg.text {
                Some(text) => json!(texts[&("string", text)]),
                None => json!(arg.integer),
            };
        }
        let name = texts[&("name", event.name)].clone();
        flows.extend(event.flows.iter().map(|&id| (name.clone(), id)));
        slices.push(json!([name, packet.time / 1000, null, args]));
    }
    assert_eq!(
        tracks,
        ["Timeline", "Steps", "rank 0 CPU", "thread 100", "rank 0 GPU 0", "stream 7"]
    );
    assert_eq!(slices, expected);
    assert_eq!(flows, [("cudaLaunchKernel".into(), flows[0].1), ("k".into(), flows[0].1)]);
}
