//! A run of packets with interned strings of its own, so that runs can be made side by side.

use flate2::{Compress, Compression, FlushCompress};

use super::annotations::Annotations;
use super::interning::Table;
use super::wire::{Wire, event, interned, packet, packet_length, trace};

const SEQUENCE_ID: u64 = 1;
/// Perfetto asks for compressed packets under 512 KB.
const BATCH_BYTES: usize = 480 << 10;
const DEFLATE_LEVEL: u32 = 1;

pub struct Sequence<'a> {
    /// The track of events that name none.
    default_track: u64,
    packets: Vec<u8>,
    categories: Table<'a>,
    names: Table<'a>,
    annotations: Annotations<'a>,
}

/// A slice's beginning, or an instant.
pub struct Mark<'a> {
    pub track: u64,
    pub time: u64,
    pub is_instant: bool,
    pub category: &'a str,
    pub name: &'a str,
    pub args: &'a [u8],
}

impl<'a> Sequence<'a> {
    pub fn new(default_track: u64) -> Self {
        Self {
            default_track,
            packets: Vec::with_capacity(BATCH_BYTES),
            categories: Table::new(interned::CATEGORIES),
            names: Table::new(interned::NAMES),
            annotations: Annotations::new(),
        }
    }

    #[inline]
    pub fn begin(&mut self, mark: &Mark<'a>, flows: impl Iterator<Item = u64>) {
        let kind = if mark.is_instant { event::INSTANT } else { event::BEGIN };
        let track = self.track_field(mark.track);
        write_event(&mut self.packets, mark.time, kind, track, |out| {
            if !mark.category.is_empty() {
                out.number(
                    event::CATEGORY_IID,
                    self.categories.iid(mark.category.as_bytes(), String::from_utf8_lossy),
                );
            }
            out.number(
                event::NAME_IID,
                self.names.iid(mark.name.as_bytes(), String::from_utf8_lossy),
            );
            self.annotations.write(mark.args, out);
            // With this field on both ends there is an arrow whichever end comes first.
            for id in flows {
                out.fixed(event::FLOW_ID, id);
            }
        });
    }

    #[inline]
    pub fn end(&mut self, track: u64, time: u64) {
        let track = self.track_field(track);
        write_event(&mut self.packets, time, event::END, track, |_| {});
    }

    pub fn sample(&mut self, track: u64, time: u64, value: f64) {
        write_event(&mut self.packets, time, event::COUNTER, Some(track), |out| {
            out.fixed(event::DOUBLE_COUNTER_VALUE, value.to_bits())
        });
    }

    fn track_field(&self, track: u64) -> Option<u64> {
        (track != self.default_track).then_some(track)
    }

    pub fn finish(self, out: &mut Vec<u8>) {
        let mut packets = Vec::with_capacity(self.packets.len() + (16 << 10));
        packets.message(trace::PACKET, |first| {
            first.number(packet::SEQUENCE_ID, SEQUENCE_ID);
            first.number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED);
            first.message(packet::DEFAULTS, |defaults| {
                defaults.message(packet::TRACK_EVENT_DEFAULTS, |event| {
                    event.number(event::TRACK_UUID, self.default_track)
                });
            });
            let tables =
                [self.categories, self.names, self.annotations.keys, self.annotations.strings];
            first.message(packet::INTERNED_DATA, |data| {
                for table in &tables {
                    data.extend_from_slice(&table.entries);
                }
            });
        });
        packets.extend_from_slice(&self.packets);
        compress(&packets, out);
    }
}

#[inline(always)]
fn write_event(
    out: &mut Vec<u8>,
    time: u64,
    kind: u64,
    track: Option<u64>,
    details: impl FnOnce(&mut Vec<u8>),
) {
    out.message(trace::PACKET, |out| {
        out.number(packet::TIMESTAMP, time);
        out.number(packet::SEQUENCE_ID, SEQUENCE_ID);
        out.number(packet::SEQUENCE_FLAGS, packet::NEEDS_STATE);
        out.message(packet::TRACK_EVENT, |out| {
            out.number(event::TYPE, kind);
            if let Some(track) = track {
                out.number(event::TRACK_UUID, track);
            }
            details(out);
        });
    });
}

/// Wraps whole packets in compressed ones.
pub fn compress(mut packets: &[u8], out: &mut Vec<u8>) {
    while !packets.is_empty() {
        let mut length =
            if packets.len() <= BATCH_BYTES { packets.len() } else { packet_length(packets) };
        while length < packets.len() && length + packet_length(&packets[length..]) <= BATCH_BYTES {
            length += packet_length(&packets[length..]);
        }
        let (batch, rest) = packets.split_at(length);
        // Even fixed codes take at most nine bits a byte.
        let mut deflated = Vec::with_capacity(batch.len() + batch.len() / 4 + 64);
        let mut deflater = Compress::new(Compression::new(DEFLATE_LEVEL), true);
        deflater
            .compress_vec(batch, &mut deflated, FlushCompress::Finish)
            .expect("there is room for the result");
        out.message(trace::PACKET, |packet| packet.bytes(packet::COMPRESSED_PACKETS, &deflated));
        packets = rest;
    }
}
