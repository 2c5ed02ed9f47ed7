//! Whether the members of a call agree on what it is.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::Variant;
use crate::input::flight::{Call, Tensors};

/// Takes each member's call, by ascending rank. Empty if they agree.
pub fn of_collective(made: &[(u32, &Call)]) -> Vec<Variant> {
    let mut by_form: IndexMap<String, Vec<u32>> = IndexMap::new();
    for &(rank, call) in made {
        by_form.entry(form(call)).or_default().push(rank);
    }
    if by_form.len() < 2 {
        return Vec::new();
    }
    let mut variants: Vec<Variant> =
        by_form.into_iter().map(|(call, ranks)| Variant { call, ranks }).collect();
    variants.sort_by_key(|variant| Reverse(variant.ranks.len()));
    variants
}

/// Takes the sender and the receiver, each with its rank. Only the bytes have to agree.
pub fn of_transfer(send: (u32, &Call), receive: (u32, &Call)) -> Vec<Variant> {
    let sent = &send.1.inputs;
    let expected = &receive.1.outputs;
    let is_known = [send.1, receive.1].iter().all(|call| call.transfers.len() == 1)
        && !sent.shapes.is_empty()
        && !expected.shapes.is_empty();
    if !is_known || (elements(sent) == elements(expected) && sent.types == expected.types) {
        return Vec::new();
    }
    vec![
        Variant { call: format!("send of {}", tensors(sent)), ranks: vec![send.0] },
        Variant { call: format!("recv of {}", tensors(expected)), ranks: vec![receive.0] },
    ]
}

fn elements(tensors: &Tensors) -> Vec<i64> {
    let count = |shape: &Vec<i64>| shape.iter().copied().fold(1, i64::saturating_mul);
    tensors.shapes.iter().map(count).collect()
}

/// All of a call that must be the same on every member. Tensors are compared by their counts of
/// elements, since a backend sees no shapes.
pub fn form(call: &Call) -> String {
    match call.common_tensors() {
        Some(common) if !common.shapes.is_empty() => {
            format!("{} of {}", call.kind, tensors(common))
        }
        _ => call.kind.clone(),
    }
}

/// Such as `256 Float`.
fn tensors(tensors: &Tensors) -> String {
    let mut parts = Vec::new();
    for (index, count) in elements(tensors).into_iter().enumerate() {
        let element = match tensors.types.get(index) {
            Some(element) if count > 0 => element,
            _ => "elements",
        };
        parts.push(format!("{count} {element}"));
    }
    parts.join(", ")
}
