//! A trace's arrows, looked up by the slices at their ends.

use rayon::prelude::*;

use super::Piece;
use crate::model::{Flow, SliceId, Trace};

#[derive(Clone, Copy)]
pub struct ArrowEnd {
    pub slice: SliceId,
    /// Launches come first, then the other flows.
    pub arrow: u32,
    pub is_head: bool,
}

pub struct Arrows {
    /// Sorted by slice.
    pub ends: Vec<ArrowEnd>,
    /// Makes ids unique across sources, and keeps them clear of the small ones that Perfetto
    /// gives to `s` and `f` events.
    first_id: u64,
}

impl Arrows {
    pub fn new(trace: &Trace) -> Self {
        let all = || trace.launches.iter().chain(&trace.flows).zip(0..);
        let tails = all().map(|(flow, arrow)| ArrowEnd { slice: flow.from, arrow, is_head: false });
        let heads = all().map(|(flow, arrow)| ArrowEnd { slice: flow.to, arrow, is_head: true });
        let mut ends: Vec<ArrowEnd> = tails.chain(heads).collect();
        ends.par_sort_unstable_by_key(|end| (end.slice, end.is_head, end.arrow));
        Self { ends, first_id: 0 }
    }

    pub fn set_source(&mut self, index: usize) {
        self.first_id = (index as u64 + 1) << 32;
    }

    pub fn id(&self, arrow: u32) -> u64 {
        self.first_id + u64::from(arrow)
    }

    /// The index of each slice of `piece`, with the ends on it.
    pub fn on(&self, piece: &Piece) -> impl Iterator<Item = (usize, &[ArrowEnd])> {
        let track = piece.track;
        let mut rest = &self.ends
            [self.ends.partition_point(|end| end.slice < SliceId::new(track, piece.range.start))..];
        piece.range.clone().map(move |index| {
            let (here, later) = rest.split_at(
                rest.iter().take_while(|end| end.slice == SliceId::new(track, index)).count(),
            );
            rest = later;
            (index, here)
        })
    }
}

pub fn flow(trace: &Trace, arrow: u32) -> &Flow {
    trace
        .launches
        .get(arrow as usize)
        .unwrap_or_else(|| &trace.flows[arrow as usize - trace.launches.len()])
}
