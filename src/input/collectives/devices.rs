//! What Ascend and TPUs record about a collective, each in its own terms.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::record::kind_named;
use crate::model::{Collective, CollectiveKind, Group, Size, Trace, json};

/// `hcom_allReduce__586_2_1` is a kind, a group's tag, a number in the group and an iteration.
static HCCL_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^hcom_\w+?__?(\d+)_(\d{1,9})_(\d{1,9})$").unwrap());

/// The result of an instruction, before its operation: one shape, or a tuple of them.
static HLO_RESULT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"= (.*?) [a-z-]+\(").unwrap());
static HLO_SHAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(?:pred|[a-z]+?(\d+)\w*)\[([\d,]*)\]").unwrap());
/// `[4,2]<=[8]` is four groups of two, and `{{0,1},{2,3}}` lists them.
static HLO_GROUPS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"replica_groups=(?:\[\d+,(\d+)\]|\{\{([\d,]+)\})").unwrap());

/// Stands for no peer.
const NO_RANK: u32 = u32::MAX;

/// The collective that an `hlo_category` stands for. A plain `reduce` or `gather` is compute.
pub fn kind_of_instruction(category: &str) -> Option<CollectiveKind> {
    let is_collective = ["all-", "reduce-scatter", "collective-", "ragged-all-to-all"]
        .iter()
        .any(|start| category.starts_with(start));
    is_collective.then(|| kind_named(category))
}

pub fn amend(trace: &Trace, found: &mut [Collective]) {
    let mut plane_sizes = HashMap::new();
    for call in found {
        let slice = &trace[call.slice];
        let args = &trace.args[slice.args];
        if let Some(name) = HCCL_NAME.captures(trace.name(slice)) {
            let track = call.slice.track();
            let size = json::get_number(args, "rank_size").or_else(|| {
                *plane_sizes.entry(track).or_insert_with(|| ranks_on_planes(trace, track))
            });
            call.operation_mut().group = Arc::new(Group {
                name: name[1].into(),
                size,
                is_recorded: true,
                ..Group::default()
            });
            let [number, iteration] = [2, 3].map(|part| name[part].parse::<u64>().unwrap_or(0));
            call.sequence = Some(iteration.saturating_sub(1) << 32 | number);
            call.operation_mut().size =
                hccl_size(args, call.kind).map_or(Size::Unknown, Size::Whole);
        } else if trace.strings[slice.category].is_empty()
            && let Some(category) = json::get_text(args, "hlo_category")
            && let Some(kind) = kind_of_instruction(&category)
        {
            let text = json::get_text(args, "long_name").unwrap_or_default();
            call.operation_mut().kind = kind;
            call.operation_mut().group =
                Arc::new(Group { size: replica_group_size(&text), ..Group::default() });
            // The result of the other kinds is not the whole of the data, or holds it twice.
            if matches!(&*category, "all-reduce" | "all-gather" | "all-to-all") {
                call.operation_mut().size = result_bytes(&text).map_or(Size::Unknown, Size::Whole);
            }
        }
    }
}

/// For the other kinds it is not known whether `count` is one rank's share.
fn hccl_size(args: &[u8], kind: CollectiveKind) -> Option<u64> {
    use CollectiveKind::{AllReduce, Broadcast, Recv, Reduce, Send};
    if !matches!(kind, AllReduce | Broadcast | Reduce | Send | Recv) {
        return None;
    }
    let data_type = json::get_text(args, "data_type")?;
    let bits: u64 = data_type.trim_start_matches(char::is_alphabetic).parse().ok()?;
    json::get_number::<u64>(args, "count")?.checked_mul(bits / 8)
}

/// A group's planes are the rows after its own.
fn ranks_on_planes(trace: &Trace, track: usize) -> Option<u32> {
    let planes =
        trace.tracks[track + 1..].iter().take_while(|track| track.name.starts_with("Plane"));
    let mut ranks = HashSet::new();
    for part in planes.flat_map(|plane| &plane.slices) {
        for key in ["src rank", "dst rank"] {
            ranks.extend(json::get_number::<u32>(&trace.args[part.args], key));
        }
    }
    ranks.remove(&NO_RANK);
    (ranks.len() > 1).then_some(ranks.len() as u32)
}

fn replica_group_size(instruction: &str) -> Option<u32> {
    let found = HLO_GROUPS.captures(instruction)?;
    match found.get(1) {
        Some(size) => size.as_str().parse().ok(),
        None => Some(found[2].split(',').count() as u32),
    }
}

fn result_bytes(instruction: &str) -> Option<u64> {
    let mut total_bits = 0u64;
    for shape in HLO_SHAPE.captures_iter(HLO_RESULT.captures(instruction)?.get(1)?.as_str()) {
        let mut bits: u64 = shape.get(1).map_or(Ok(8), |bits| bits.as_str().parse()).ok()?;
        for size in shape[2].split_terminator(',') {
            bits = bits.checked_mul(size.parse().ok()?)?;
        }
        total_bits = total_bits.checked_add(bits)?;
    }
    (total_bits > 0).then_some(total_bits / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_tells_its_bytes_and_its_group() {
        let one = "%all-reduce.1 = f32[5,1024]{1,0:T(8,128)S(1)} all-reduce(f32[5,1024]{1,0} %x), replica_groups=[4,2]<=[8]";
        assert_eq!((result_bytes(one), replica_group_size(one)), (Some(5 * 1024 * 4), Some(2)));
        let tuple = "%a = (bf16[8]{0}, f8e4m3fn[3], pred[]) all-reduce(%x, %y), replica_groups={{0,1,2},{3,4,5}}";
        assert_eq!((result_bytes(tuple), replica_group_size(tuple)), (Some(16 + 3 + 1), Some(3)));
    }
}
