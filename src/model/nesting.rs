//! Finds the calls that enclose a moment on a track.

use super::{Interval, Slice, Track};
use crate::limits;

/// Some of a track's slices, as a forest by time.
pub struct Nesting<'a> {
    track: &'a Track,
    nodes: Vec<Node>,
    too_deep: bool,
}

struct Node {
    slice: usize,
    parent: Option<usize>,
}

impl<'a> Nesting<'a> {
    /// Slices deeper than [`limits::CALL_DEPTH`] are left out, which bounds every query.
    pub fn new(track: &'a Track, include: impl Fn(&Slice) -> bool) -> Self {
        let (mut nodes, mut open) = (Vec::<Node>::new(), Vec::<usize>::new());
        let mut too_deep = false;
        for (index, slice) in track.slices.iter().enumerate().filter(|(_, slice)| include(slice)) {
            while open.pop_if(|top| track.slices[nodes[*top].slice].end() <= slice.start).is_some()
            {
            }
            if open.len() == limits::CALL_DEPTH {
                too_deep = true;
                continue;
            }
            nodes.push(Node { slice: index, parent: open.last().copied() });
            open.push(nodes.len() - 1);
        }
        Self { track, nodes, too_deep }
    }

    pub fn is_too_deep(&self) -> bool {
        self.too_deep
    }

    /// The indexes of the slices that enclose `time`, innermost first.
    pub fn enclosing(&self, time: Interval) -> impl Iterator<Item = usize> {
        let slices = &self.track.slices;
        let last = self.nodes.partition_point(|node| slices[node.slice].start <= time.start);
        std::iter::successors(last.checked_sub(1), |&node| self.nodes[node].parent)
            .map(|node| self.nodes[node].slice)
            .filter(move |&index| slices[index].interval().encloses(time))
    }

    /// Each included slice's index with its parent's, parents first.
    pub fn edges(&self) -> impl Iterator<Item = (usize, Option<usize>)> {
        self.nodes.iter().map(|node| (node.slice, node.parent.map(|up| self.nodes[up].slice)))
    }
}
