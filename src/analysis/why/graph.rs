//! What had to wait for what, and the replay of that with other lengths.
//!
//! The graph holds recorded times, and a replay works in differences from them. An edge's slack is
//! how much later its source could have ended without delaying its target. So a replay never
//! compares two clocks, and a change reaches exactly the nodes that depend on it.

use std::ops::Range;

use crate::model::{Interval, Nanos, SliceId};

pub type NodeId = u32;

/// A GPU needs about this long to start a kernel whose turn has come.
const HANDOVER: Nanos = Nanos::from_micros(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A moment: a capture's start, an arrival at a collective, or a step's end.
    Moment,
    /// The host's own work, from one launch or wait to the next. It waits for the node before it
    /// and nothing else. Half of all nodes are such, so their edges are not stored.
    Host,
    /// What is left of a blocking call once the awaited work has ended.
    Sync,
    /// A sync that went on long after all recorded work had ended.
    Stuck,
    Compute,
    Copy,
    /// A collective, from when all whom it waits for have arrived.
    Transfer,
}

/// Why a node did not start the moment that it could have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// The short time between two kernels.
    Handover,
    /// From a launch to its kernel.
    Launch,
    /// The GPU was at work, and the profiler lost the records.
    Missing,
    Unexplained,
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// When the last of what it waits for had ended. From here to `start` is its gap.
    pub ready: Nanos,
    pub start: Nanos,
    pub end: Nanos,
    pub work: Work,
    pub gap: Gap,
    /// The event that it stands for. It means nothing for moments and for host work.
    pub slice: SliceId,
    first_edge: u32,
    edge_count: u16,
}

/// A large job has millions, so padding matters.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
struct Edge {
    from: NodeId,
    slack: Nanos,
}

/// Something that a node waits for, and when that was over by the node's own clock.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub node: NodeId,
    pub until: Nanos,
}

/// By how much a replay shortens a node.
pub type Saving = (NodeId, Nanos);

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// A node's edges lie together, and the one that it waited for last comes first.
    edges: Vec<Edge>,
    /// From each of these nodes on, they are of the source at this place in the dataset.
    sources: Vec<(NodeId, u32)>,
}

impl Node {
    pub fn time(&self) -> Interval {
        Interval { start: self.start, end: self.end }
    }
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

impl Graph {
    pub fn add(&mut self, work: Work, source: usize, slice: SliceId, time: Interval) -> NodeId {
        assert!(time.start <= time.end);
        if self.sources.last().is_none_or(|&(_, last)| last as usize != source) {
            self.sources.push((self.nodes.len() as NodeId, source as u32));
        }
        self.nodes.push(Node {
            ready: time.start,
            start: time.start,
            end: time.end,
            work,
            gap: Gap::Handover,
            slice,
            first_edge: 0,
            edge_count: 0,
        });
        self.nodes.len() as NodeId - 1
    }

    pub fn add_moment(&mut self, source: usize, time: Nanos) -> NodeId {
        self.add(Work::Moment, source, SliceId::new(0, 0), Interval { start: time, end: time })
    }

    /// The place in the dataset of a node's source.
    pub fn source_of(&self, id: NodeId) -> usize {
        let after = self.sources.partition_point(|&(first, _)| first <= id);
        self.sources[after - 1].1 as usize
    }

    /// For a node on the same clock as the one that waits.
    pub fn end_of(&self, node: NodeId) -> Awaited {
        Awaited { node, until: self[node].end }
    }

    /// Makes `id` wait for `awaited`, in place of whatever it waited for. Of two that end together,
    /// the first is the one that a path follows.
    pub fn wait(&mut self, id: NodeId, awaited: &[Awaited]) {
        let Some(last) = (0..awaited.len()).rev().max_by_key(|&at| awaited[at].until) else {
            return;
        };
        let node = &mut self.nodes[id as usize];
        // Kernels may overlap a little. The overlap then counts for the earlier one.
        node.ready = awaited[last].until.min(node.end);
        node.start = node.start.max(node.ready);
        node.first_edge = self.edges.len() as u32;
        // Past so many, the rest could only hold up a replay, and are not needed for the path.
        node.edge_count = u16::try_from(awaited.len()).unwrap_or(u16::MAX);
        self.edges.push(Edge { from: awaited[last].node, slack: Nanos::ZERO });
        let latest_ready = node.start - (node.start - node.ready).min(HANDOVER);
        for (index, other) in awaited.iter().enumerate() {
            if index != last {
                let slack = latest_ready - other.until.min(node.ready);
                self.edges.push(Edge { from: other.node, slack });
            }
        }
    }

    /// A replay leaves an unexplained gap out, so that its error shows how much is not understood.
    pub fn set_gap(&mut self, id: NodeId, gap: Gap) {
        let node = &mut self.nodes[id as usize];
        node.gap = gap;
        if gap == Gap::Unexplained && node.edge_count > 0 {
            self.edges[node.first_edge as usize].slack =
                (node.start - node.ready - HANDOVER).max(Nanos::ZERO);
        }
    }

    fn edge(&self, id: NodeId, index: u16) -> Option<Edge> {
        let node = &self[id];
        if node.work == Work::Host {
            return (index == 0).then(|| Edge { from: id - 1, slack: Nanos::ZERO });
        }
        (index < node.edge_count).then(|| self.edges[node.first_edge as usize + usize::from(index)])
    }

    /// What `id` waited for last.
    pub fn held_up_by(&self, id: NodeId) -> Option<NodeId> {
        Some(self.edge(id, 0)?.from)
    }

    /// Adds another graph, and returns the ids that its nodes have here.
    pub fn append(&mut self, other: Self) -> Range<NodeId> {
        let base = self.nodes.len() as NodeId;
        let edge_base = self.edges.len() as u32;
        self.nodes.extend(
            other
                .nodes
                .iter()
                .map(|node| Node { first_edge: node.first_edge + edge_base, ..*node }),
        );
        self.edges.extend(other.edges.iter().map(|edge| Edge { from: edge.from + base, ..*edge }));
        self.sources.extend(other.sources.iter().map(|&(first, source)| (first + base, source)));
        base..self.nodes.len() as NodeId
    }

    pub fn shift(&mut self, ids: Range<NodeId>, by: Nanos) {
        for node in &mut self.nodes[ids.start as usize..ids.end as usize] {
            node.ready += by;
            node.start += by;
            node.end += by;
        }
    }

    /// The nodes, each after all that it waits for. A wrong inference can close a circle; the edge
    /// that does so then counts as recorded.
    pub fn order(&self) -> Vec<NodeId> {
        let mut order = Vec::with_capacity(self.nodes.len());
        let mut is_seen = vec![false; self.nodes.len()];
        // Each node with the index of its next edge.
        let mut pending: Vec<(NodeId, u16)> = Vec::new();
        for root in 0..self.nodes.len() as NodeId {
            if !std::mem::replace(&mut is_seen[root as usize], true) {
                pending.push((root, 0));
            }
            while let Some((id, next)) = pending.last_mut() {
                let Some(Edge { from, .. }) = self.edge(*id, *next) else {
                    order.push(*id);
                    pending.pop();
                    continue;
                };
                *next += 1;
                if !std::mem::replace(&mut is_seen[from as usize], true) {
                    pending.push((from, 0));
                }
            }
        }
        order
    }

    /// How much later than recorded each node would end. `order` is from [`Self::order`].
    pub fn replay<'s>(
        &self,
        order: &[NodeId],
        savings: impl Iterator<Item = &'s Saving>,
    ) -> Vec<Nanos> {
        // Until a node's turn comes, its entry holds what it saves itself.
        let mut delays = vec![Nanos::ZERO; self.nodes.len()];
        for &(id, saving) in savings {
            delays[id as usize] = (delays[id as usize] - saving).max(-self[id].time().length());
        }
        for &id in order {
            let edges = (0..=u16::MAX).map_while(|index| self.edge(id, index));
            let inherited =
                edges.map(|edge| delays[edge.from as usize] - edge.slack).max().unwrap_or_default();
            delays[id as usize] += inherited;
        }
        delays
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saving_counts_only_until_another_path_is_the_longest() {
        let mut graph = Graph::default();
        let [slow, other, next] = [(0, 100), (0, 70), (100, 110)].map(|(start, end)| {
            let time = Interval { start: Nanos::from_micros(start), end: Nanos::from_micros(end) };
            graph.add(Work::Compute, 0, SliceId::new(0, 0), time)
        });
        graph.wait(next, &[graph.end_of(other), graph.end_of(slow)]);
        assert_eq!(graph.held_up_by(next), Some(slow));
        for (node, saving, gain) in [(slow, 20, 20), (slow, 60, 30), (other, 60, 0)] {
            let delays = graph.replay(&graph.order(), [(node, Nanos::from_micros(saving))].iter());
            assert_eq!(delays[next as usize], Nanos::from_micros(-gain));
        }
    }
}
