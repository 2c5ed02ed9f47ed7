//! What the names that vLLM, SGLang, torchtitan and PyTorch give their traces say about them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::{Item, lower_case_name};

static RANK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:^|[^a-z])rank[-_]?(\d+)").unwrap());
static SGLANG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|-)tp-(\d{1,4})(?:-dp-(\d{1,4}))?(?:-pp-(\d{1,3}))?[-.]").unwrap()
});
/// `<worker>.<epoch ns>.pt.trace.json`, one file for each profiling cycle.
static CYCLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)^(.+)\.\d{13,}\.pt\.trace\.json").unwrap());
static HOST_AND_PID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:host_(.+)pid_(\d+)_time_|(.+)_(\d+)\.(?:async_llm\.)?\d+\.pt\.)").unwrap()
});

pub fn rank(name: &str) -> Option<u32> {
    RANK.captures_iter(name).last()?[1].parse().ok()
}

pub fn is_front_end(name: &str) -> bool {
    name.contains(".async_llm.")
}

/// The path without what differs between one worker's profiling cycles.
pub fn worker(path: &Path) -> Option<PathBuf> {
    Some(path.with_file_name(&CYCLE.captures(path.file_name()?.to_str()?)?[1]))
}

/// The host and the pid of a default worker name. Only a pid found in the trace confirms it.
pub fn host_and_pid(path: &Path) -> Option<(&str, &str)> {
    let found = HOST_AND_PID.captures(path.file_name()?.to_str()?)?;
    Some((found.get(1).or(found.get(3))?.as_str(), found.get(2).or(found.get(4))?.as_str()))
}

/// SGLang's names hold no global rank, so it is worked out from all of them together.
pub fn rank_sglang_files(items: &mut [Item]) {
    let place =
        |item: &Item| {
            let name = lower_case_name(&item.path);
            let found = SGLANG.captures(&name)?;
            Some([1, 2, 3].map(|group| {
                found.get(group).and_then(|n| n.as_str().parse().ok()).unwrap_or(0u32)
            }))
        };
    let places: HashSet<[u32; 3]> = items.iter().filter_map(place).collect();
    let size = |axis: usize| places.iter().map(|place| place[axis] + 1).max().unwrap_or(1);
    // With data-parallel attention, the DP index is a function of the TP index and adds nothing.
    let replicas =
        places.iter().map(|[tp, _, pp]| (tp, pp)).collect::<HashSet<_>>().len() < places.len();
    let (tp_size, pp_size) = (size(0), size(2));
    for item in items.iter_mut().filter(|item| item.claim.rank.is_none()) {
        item.claim.rank = place(item).and_then(|[tp, dp, pp]| {
            (if replicas { dp * pp_size + pp } else { pp }).checked_mul(tp_size)?.checked_add(tp)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_read_from_names() {
        assert_eq!(rank("dp0_pp0_tp3_dcp0_ep0_rank3.1759.pt.trace.json.gz"), Some(3));
        assert_eq!(rank("1759-rank-12.1759.pt.trace.json"), Some(12));
        assert_eq!(rank("rank7_trace.json.gz"), Some(7));
        assert_eq!(rank("profile_record_tmp_file_for_rank_10"), Some(10));
        assert_eq!(rank("frank1.json"), None);
    }

    #[test]
    fn default_worker_names_give_host_and_pid() {
        let parts = |name| host_and_pid(Path::new(name));
        assert_eq!(
            parts("gpu_node-1_4242.1694128201545.pt.trace.json"),
            Some(("gpu_node-1", "4242"))
        );
        assert_eq!(parts("host_boxpid_7_time_2026_01.paddle_trace.json"), Some(("box", "7")));
        assert_eq!(parts("trace_3.json"), None);
    }
}
