//! What the step markers of PyTorch, Paddle, vLLM and SGLang say.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::model::{Phase, Role, Trace, TrackKind, step_at};

/// What a marker's name says.
#[derive(Clone, Copy, Default)]
pub struct Label {
    pub number: Option<u64>,
    pub phase: Option<Phase>,
    pub requests: Option<u64>,
}

/// Reads the names of one producer's markers.
pub type Family = fn(&str) -> Option<Label>;

static VLLM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^execute_(?:new_(\d+)_cached_(\d+)|(?:\d+_)?context_(\d+)\(.*\)_generation_(\d+)\()",
    )
    .unwrap()
});
static SGLANG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^step\[([A-Z_0-9]+)(?: bs=(\d+))?").unwrap());

/// vLLM gives the total, or the tokens of prompts and of generation. SGLang gives the tokens where
/// they are not one for each request.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"^execute_(\d+)_context|^execute_context_\d+\((\d+).*_generation_\d+\((\d+)",
        r"|^step\[.* toks=(\d+)|^step\[\S+ bs=(\d+)",
    ))
    .unwrap()
});

pub const NUMBERED_FAMILIES: [Family; 2] =
    [|name| numbered(name, "ProfilerStep#"), |name| numbered(name, "ProfileStep#")];
pub const SERVING_FAMILIES: [Family; 2] = [vllm, sglang];

pub fn is_marker(name: &str) -> bool {
    NUMBERED_FAMILIES.iter().chain(&SERVING_FAMILIES).any(|family| family(name).is_some())
}

fn numbered(name: &str, prefix: &str) -> Option<Label> {
    Some(Label { number: Some(name.strip_prefix(prefix)?.parse().ok()?), ..Label::default() })
}

fn numbers<'a>(found: &'a Captures) -> impl Iterator<Item = u64> + 'a {
    found.iter().skip(1).flatten().filter_map(|group| group.as_str().parse().ok())
}

fn vllm(name: &str) -> Option<Label> {
    let found = VLLM.captures(name)?;
    let [new, running] = numbers(&found).collect::<Vec<_>>()[..] else { return None };
    let phase =
        Phase::combine((new > 0).then_some(Phase::Prefill), (running > 0).then_some(Phase::Decode));
    Some(Label { number: None, phase, requests: new.checked_add(running) })
}

fn sglang(name: &str) -> Option<Label> {
    let found = SGLANG.captures(name)?;
    let phase = match &found[1] {
        "EXTEND" | "DLLM_EXTEND" => Some(Phase::Prefill),
        // Only a step that takes in prompts counts tokens, as a draft model's first does.
        "DRAFT" if name.contains(" toks=") => Some(Phase::Prefill),
        "MIXED" => Some(Phase::Mixed),
        "IDLE" | "PREBUILT" => None,
        _ => Some(Phase::Decode),
    };
    Some(Label { number: None, phase, requests: numbers(&found).next() })
}

/// For each of the trace's steps, the tokens in its batch, where a marker tells.
pub fn tokens_by_step(trace: &Trace) -> Vec<Option<u64>> {
    let mut tokens = vec![None; trace.steps.len()];
    for (_, slice) in trace.slices_on(|track| track.kind == TrackKind::Thread) {
        if slice.role == Role::StepMarker
            && let Some(step) = step_at(&trace.steps, slice.start)
            && let Some(found) = TOKENS.captures(trace.name(slice))
        {
            tokens[step].get_or_insert(numbers(&found).fold(0, u64::saturating_add));
        }
    }
    tokens
}

/// A name that the user's `pattern` matches. It may still be a serving engine's marker.
pub fn chosen(name: &str, pattern: &Regex) -> Option<Label> {
    if name.is_empty() {
        return None;
    }
    let found = pattern.captures(name)?;
    let serving = vllm(name).or_else(|| sglang(name)).unwrap_or_default();
    Some(Label { number: numbers(&found).next(), ..serving })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serving_markers_give_phase_and_batch() {
        for (name, phase, requests) in [
            ("execute_new_2_cached_0", Some(Phase::Prefill), 2),
            ("execute_context_0(0)_generation_32(32)", Some(Phase::Decode), 32),
            (
                "execute_8192_context_9(sq8155sk8430)_generation_37(sq37sk34489)",
                Some(Phase::Mixed),
                46,
            ),
            ("step[EXTEND bs=15 toks=15360]", Some(Phase::Prefill), 15),
            ("step[TARGET_VERIFY bs=4 forward_id=7]", Some(Phase::Decode), 4),
            ("step[IDLE bs=0]", None, 0),
        ] {
            let label = vllm(name).or_else(|| sglang(name)).unwrap();
            assert_eq!((label.phase, label.requests), (phase, Some(requests)), "{name}");
        }
    }
}
