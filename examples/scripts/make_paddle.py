"""Makes up the workerlogs of a 1F1B pipeline, in the line format of Paddle's static executor.

    python examples/scripts/make_paddle.py examples/paddle
"""

import argparse
import random
from pathlib import Path

FIRST_STEP = 10
START_MS = 1_767_225_600_000.0
COST_MS = {"forward": 10.0, "backward": 20.0, "optimizer": 6.0}

Job = tuple[str, int]


def schedule(stage: int, stages: int, micro_batches: int) -> list[Job]:
    warmup = min(stages - stage - 1, micro_batches)
    jobs = [("forward", batch) for batch in range(warmup)]
    for batch in range(micro_batches):
        if batch + warmup < micro_batches:
            jobs.append(("forward", batch + warmup))
        jobs.append(("backward", batch))
    return [*jobs, ("optimizer", 0)]


def simulate(
    stages: int, micro_batches: int, start: float, jitter: random.Random
) -> list[list[tuple[Job, float, float]]]:
    """One step: each stage's jobs with their times. A job waits for its neighbour's result."""
    plans = [schedule(stage, stages, micro_batches) for stage in range(stages)]
    done: list[list[tuple[Job, float, float]]] = [[] for _ in plans]
    ends: dict[tuple[int, Job], float] = {}
    while any(len(finished) < len(plan) for finished, plan in zip(done, plans)):
        for stage, plan in enumerate(plans):
            while len(done[stage]) < len(plan):
                job = plan[len(done[stage])]
                source = {"forward": stage - 1, "backward": stage + 1}.get(job[0], -1)
                ready = ends.get((source, job)) if 0 <= source < stages else start
                if ready is None:
                    break
                begin = max(ready, done[stage][-1][2] if done[stage] else start) + 0.2
                ends[stage, job] = begin + COST_MS[job[0]] * jitter.uniform(0.95, 1.05)
                done[stage].append((job, begin, ends[stage, job]))
    return done


def write_logs(folder: Path, stages: int, micro_batches: int, steps: int, chatter: int) -> None:
    """`chatter` is the number of other lines in each step of each log."""
    last = FIRST_STEP + steps
    announcement = f"Schedule Profiler start at step {FIRST_STEP} and end at step {last}"
    logs = [[f"[2026-01-01 00:00:00,000] [    INFO] utils.py:273 - {announcement}"] for _ in range(stages)]
    jitter, now = random.Random(1), START_MS
    for step in range(FIRST_STEP, last):
        timed = simulate(stages, micro_batches, now, jitter)
        for stage, (log, jobs) in enumerate(zip(logs, timed)):
            log += [
                f"I0101 00:00:01.000000 {4000 + stage} standalone_executor.cc:217] Profiler Info: "
                f"Job ({batch}), type = {kind}, micro_batch_id = {batch}, "
                f"job_start_time = {begin:.3f}000, job_end_time = {end:.3f}000"
                for (kind, batch), begin, end in jobs
            ]
            log += [f"[2026-01-01 00:00:01,000] [    INFO] - step: {step}, loss: {70 / step:.5f}"] * chatter
        now = max(jobs[-1][2] for jobs in timed) + 1
    folder.mkdir(parents=True, exist_ok=True)
    for stage, log in enumerate(logs):
        (folder / f"workerlog.{stage}").write_text("\n".join(log) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stages", type=int, default=4)
    parser.add_argument("--micro-batches", type=int, default=8)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--chatter", type=int, default=1)
    write_logs(**vars(parser.parse_args()))
