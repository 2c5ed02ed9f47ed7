//! Writes a job as one timeline.

use std::path::Path;

use super::{Job, WAVE_BYTES};
use crate::error::{Error, Result};
use crate::model::{Manifest, Step};
use crate::output::{
    ChromeJson, Encoder, Format, Header, OutputFile, PerfettoJson, Pftrace, Piece, Sink,
};
use crate::transform;

/// A browser tab has 2 to 4 GB, and Perfetto needs a few times a trace's plain size.
const BROWSER_JSON_BYTES: u64 = 1 << 30;
const BROWSER_SLICES: usize = 8_000_000;

/// What an output holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// Slices, instants and counter samples, not counting the steps.
    pub slices: usize,
    /// Arrows of all kinds.
    pub arrows: usize,
    /// Step windows.
    pub steps: usize,
}

impl Job {
    pub fn write(&mut self, path: &Path, format: Format) -> Result<Written> {
        self.refuse_to_overwrite(path)?;
        self.write_to(OutputFile::create(path)?, format)
    }

    pub fn write_to(&mut self, file: OutputFile, format: Format) -> Result<Written> {
        let is_rebased_json = format == Format::PerfettoJson
            || (format == Format::ChromeJson && self.sources.len() > 1);
        if let Some(offsets) =
            transform::close_gaps(&self.sources, self.origin).filter(|_| is_rebased_json)
        {
            self.sources
                .iter_mut()
                .zip(offsets)
                .for_each(|(summary, offset)| summary.shift(offset));
            self.settle_times();
            let message = "gaps of days between sources were closed to 1 s, since Perfetto would round such times in JSON and drop \
                           slices; the offsets are recorded in the output, and .pftrace keeps the gaps";
            self.warnings.push(message.into());
        }
        let is_shown = |step: &Step| self.cut.shows_step(step, self.origin);
        let is_read_back = format != Format::Pftrace;
        let recorded = |step: &Step| {
            let is_partial = !self.cut.keeps_whole(step, self.origin);
            (is_read_back && is_shown(step)).then_some(Step { is_partial, ..*step })
        };
        let is_cut = self.cut.cuts_anything() || self.chooses_ranks;
        let header = Header {
            manifest: Manifest::new(&self.sources, self.origin, is_cut, recorded),
            origin: self.origin,
            windows: transform::step_windows(&self.sources, is_shown),
        };
        let steps = header.windows.len();
        let mut sink = Sink::new(file)?;
        let written = match format {
            Format::PerfettoJson => self.encode(PerfettoJson::new(header), &mut sink),
            Format::ChromeJson => self.encode(ChromeJson::new(header), &mut sink),
            Format::Pftrace => self.encode(Pftrace::new(header), &mut sink),
        }?;
        if written.slices == 0 {
            return Err(Error::new("the cuts leave no event, so nothing was written"));
        }
        if written.slices > BROWSER_SLICES
            || (format != Format::Pftrace && sink.length > BROWSER_JSON_BYTES)
        {
            self.warnings.push(self.too_large_advice(format));
        }
        sink.finish()?.commit()?;
        Ok(Written { steps, ..written })
    }

    fn encode<E: Encoder>(&mut self, mut encoder: E, sink: &mut Sink) -> Result<Written> {
        let mut written = Written::default();
        // A file is written by one thread, so the others need the next wave to work on.
        self.for_each_wave(WAVE_BYTES / 2, E::plan, |first, mut wave| {
            let mut declarations = Vec::new();
            for (index, (trace, plan)) in wave.iter_mut().enumerate() {
                let mut out = Vec::new();
                encoder.declare(first + index, trace, plan, &mut out);
                declarations.push(out);
                written.slices += trace.slice_count();
                written.arrows += trace.launches.len() + trace.flows.len();
            }
            let pieces: Vec<(usize, Option<Piece>)> = (wave.iter().enumerate())
                .flat_map(|(index, (trace, _))| {
                    [None]
                        .into_iter()
                        .chain(Piece::all(trace).map(Some))
                        .map(move |piece| (index, piece))
                })
                .collect();

            sink.write_pieces(&pieces, |(index, piece), out| match piece {
                Some(piece) => encoder.encode(&wave[*index].0, &wave[*index].1, piece, out),
                None => out.extend_from_slice(&declarations[*index]),
            })
        })?;
        sink.write(encoder.ending())?;
        Ok(written)
    }

    fn too_large_advice(&self, format: Format) -> String {
        let steps = &self.sources[0].steps;
        let cuts = [
            (format != Format::Pftrace).then(|| "a .pftrace output".to_owned()),
            (steps.len() > 1).then(|| format!("--steps {}", steps[steps.len() / 2].number)),
            self.sources
                .get(1)
                .and_then(|second| second.source.rank)
                .map(|rank| format!("--ranks 0-{rank}")),
            Some("--drop python or --gpu-only".into()),
        ];
        format!(
            "the output is likely too large for a browser; try {}",
            cuts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }
}
