//! Encodes and compresses pieces in parallel, and writes them in order.

use std::io::Write;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

use super::OutputFile;
use super::relay::relay;
use crate::error::{InFile, Result};

const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty block that is marked as the last.
const DEFLATE_END: [u8; 2] = [3, 0];
const GZIP_LEVEL: u32 = 2;
const MOST_BUFFERS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Codec {
    Plain,
    /// One member, of pieces that are deflated apart and end on a byte boundary.
    Gzip,
    /// One frame for each piece.
    Zstd,
}

pub struct Sink {
    file: OutputFile,
    codec: Codec,
    crc: Crc,
    /// The size so far, before compression.
    pub length: u64,
    /// Kept from call to call, since fresh memory costs more than filling it.
    buffers: Vec<Buffer>,
}

#[derive(Default)]
struct Buffer {
    plain: Vec<u8>,
    packed: Vec<u8>,
    crc: Crc,
    /// Why it could not be packed.
    failure: Option<std::io::Error>,
}

impl Sink {
    /// A name that ends in `.gz` or `.zst` is compressed.
    pub fn new(mut file: OutputFile) -> Result<Self> {
        let codec = match file.path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("gz") => Codec::Gzip,
            Some(extension) if extension.eq_ignore_ascii_case("zst") => Codec::Zstd,
            _ => Codec::Plain,
        };
        if codec == Codec::Gzip {
            file.write(&GZIP_HEADER)?;
        }
        Ok(Self { file, codec, crc: Crc::new(), length: 0, buffers: Vec::new() })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_pieces(&[bytes], |bytes, out| out.extend_from_slice(bytes))
    }

    pub fn write_pieces<T: Sync>(
        &mut self,
        pieces: &[T],
        encode: impl Fn(&T, &mut Vec<u8>) + Sync,
    ) -> Result<()> {
        let codec = self.codec;
        let mut buffers = std::mem::take(&mut self.buffers);
        buffers.resize_with((4 * rayon::current_num_threads()).min(MOST_BUFFERS), Buffer::default);
        let fill = |number: usize, buffer: &mut Buffer| {
            buffer.plain.clear();
            encode(&pieces[number], &mut buffer.plain);
            buffer.failure = buffer.pack(codec).err();
        };
        relay(pieces.len(), &mut buffers, fill, |buffer| self.append(buffer))?;
        self.buffers = buffers;
        Ok(())
    }

    fn append(&mut self, buffer: &mut Buffer) -> Result<()> {
        if let Some(failure) = buffer.failure.take() {
            return Err(failure).in_file(&self.file.path);
        }
        self.length += buffer.plain.len() as u64;
        self.crc.combine(&buffer.crc);
        self.file.write(if self.codec == Codec::Plain { &buffer.plain } else { &buffer.packed })
    }

    /// Returns the file, which is yet to be committed.
    pub fn finish(mut self) -> Result<OutputFile> {
        if self.codec == Codec::Gzip {
            self.file.write(
                &[
                    &DEFLATE_END[..],
                    &self.crc.sum().to_le_bytes(),
                    &(self.length as u32).to_le_bytes(),
                ]
                .concat(),
            )?;
        }
        Ok(self.file)
    }
}

impl Buffer {
    fn pack(&mut self, codec: Codec) -> std::io::Result<()> {
        self.packed.clear();
        match codec {
            Codec::Plain => Ok(()),
            Codec::Zstd => zstd::stream::copy_encode(&self.plain[..], &mut self.packed, 1),
            Codec::Gzip => {
                self.crc.reset();
                self.crc.update(&self.plain);
                let mut encoder =
                    DeflateEncoder::new(&mut self.packed, Compression::new(GZIP_LEVEL));
                encoder.write_all(&self.plain)?;
                encoder.flush()?;
                // Dropping the encoder ends the stream, which only the last piece may do.
                let flushed = encoder.get_ref().len();
                drop(encoder);
                self.packed.truncate(flushed);
                Ok(())
            }
        }
    }
}
