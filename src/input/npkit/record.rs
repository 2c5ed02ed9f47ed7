//! The 16-byte record that every NPKit producer writes.

const RECORD_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Gpu,
    Cpu,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub id: u8,
    pub size: u32,
    /// On the CPU, the slot that pairs an entry with its exit.
    pub reserved: u32,
    pub stamp: u64,
}

/// One GPU buffer or CPU channel.
pub struct EventFile {
    pub side: Side,
    pub index: u32,
    pub bytes: Vec<u8>,
}

impl EventFile {
    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.bytes.as_chunks::<RECORD_BYTES>().0.iter().map(|&bytes| {
            let bits = u128::from_le_bytes(bytes);
            Record {
                id: bits as u8,
                size: (bits >> 8) as u32,
                reserved: (bits >> 40) as u32 & 0xff_ffff,
                stamp: (bits >> 64) as u64,
            }
        })
    }

    pub fn has_records(&self) -> bool {
        self.bytes.len() >= RECORD_BYTES
    }

    pub fn ends_inside_a_record(&self) -> bool {
        !self.bytes.len().is_multiple_of(RECORD_BYTES)
    }

    /// Producers silently stop recording at this size.
    pub fn is_full(&self) -> bool {
        self.bytes.len() / RECORD_BYTES == if self.side == Side::Gpu { 1 << 16 } else { 1 << 21 }
    }
}
