"""What `ridgeline watch` costs a job with 50 ms steps, beside the same job unwatched.

    python benchmarks/watch_overhead.py [--pairs 9] [--turns 6] [--device cuda] [--control]

The two run at once and take turns of ten steps, so that both meet the same machine. The first three turns, which hold
warm-up and the profiler's window, are not timed; memory is read at the end, after that window. It exits 1 if the
watched job is 2% slower, takes 50 MB more, or ends with another loss. A process keeps a pace of its own for its whole
life, so the figure is the median over several pairs; `--control` watches neither, to show that noise.
It takes three minutes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

STEP_S, STEPS_IN_A_TURN, UNTIMED_TURNS = 0.05, 10, 3


def train(batch, device):
    """Does a turn for each line that it reads, and answers with its figures."""
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = [layer for _ in range(12) for layer in (torch.nn.Linear(384, 384), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    examples = torch.utils.data.TensorDataset(torch.randn(4096, 384), torch.randint(384, (4096,)))
    sampler = torch.utils.data.RandomSampler(examples, num_samples=10**8)
    batches = iter(torch.utils.data.DataLoader(examples, batch_size=batch, sampler=sampler))
    for _ in sys.stdin:
        start_s, process_s, thread_s = time.perf_counter(), time.process_time(), time.thread_time()
        for _ in range(STEPS_IN_A_TURN):
            inputs, labels = next(batches)
            loss = torch.nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        last_loss = loss.item()  # which waits for a GPU
        figures = {
            "wall_s": time.perf_counter() - start_s,
            "cpu_s": time.process_time() - process_s,
            "thread_s": time.thread_time() - thread_s,
            "resident_bytes": int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024,
            "loss": last_loss.hex(),
        }
        print(json.dumps(figures), flush=True)


def start(batch, device, *watch):
    words = [*watch, sys.executable, __file__, "--train", str(batch), "--device", device]
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def turn(job):
    print(file=job.stdin, flush=True)
    return json.loads(job.stdout.readline())


def batch_for_50_ms(device):
    batch = 256
    for _ in range(2):
        with start(batch, device) as job:
            step_s = min(turn(job)["thread_s"] for _ in range(3)) / STEPS_IN_A_TURN
        batch = max(1, round(batch * STEP_S / step_s))
    return batch


def run_pair(batch, turns, device, control):
    """For each turn, the figures of the plain job and of the watched one."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        watch = () if control else (sys.executable, "-m", "ridgeline", "watch", "--out", folder, "--")
        with start(batch, device) as plain, start(batch, device, *watch) as watched:
            for number in range(UNTIMED_TURNS + turns):
                figures = {job: turn(job) for job in (plain, watched)[:: 1 if number % 2 else -1]}
                found.append((figures[plain], figures[watched]))
        assert control or list(Path(folder).glob("traces/*/*")), "the job was not recorded"
    return found


def compare(pairs, turns, device, control):
    batch = batch_for_50_ms(device)
    runs = [run_pair(batch, turns, device, control) for _ in range(pairs)]
    timed = [each for run in runs for each in run[UNTIMED_TURNS:]]
    slower = [median(after["wall_s"] / before["wall_s"] - 1 for before, after in run[UNTIMED_TURNS:]) for run in runs]
    sampling = median((after["cpu_s"] - after["thread_s"]) / after["wall_s"] for _, after in timed)
    more_bytes = median(after["resident_bytes"] - before["resident_bytes"] for *_, (before, after) in runs)
    same = all(before["loss"] == after["loss"] for run in runs for before, after in run)
    print(f"step, unwatched     {1e3 * median(before['wall_s'] for before, _ in timed) / STEPS_IN_A_TURN:.1f} ms")
    print(
        f"slower, watched     {median(slower):+.2%}  (limit 2%); by pair", *(f"{each:+.1%}" for each in sorted(slower))
    )
    print(f"the agent's thread  {sampling:.2%} of a core")
    print(f"more memory         {more_bytes / 1e6:+.1f} MB  (limit 50)")
    print(f"loss                {'the same to the bit' if same else 'DIFFERS'} after every turn")
    return median(slower) < 0.02 and more_bytes < 50e6 and same


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=9)
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--control", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--train", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.train, options.device)
    else:
        sys.exit(not compare(options.pairs, options.turns, options.device, options.control))
