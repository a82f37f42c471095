"""Calibrates on closed loops of a real llama.cpp server, predicts an open-load sweep, and only then runs that sweep.

python benchmarks/real_engine.py [--guidellm PROGRAM] [--seconds N] [--keep DIR]

The server has a small model of random weights and one thread, on loopback. GuideLLM sends every request. It needs
`tests/systems/llama/install`, `pip install guidellm==0.8.1` in any environment, the dev extra, and two idle cores.
Exits 1 if the highest rate that holds the target is more than 12% off.
"""

import argparse
import csv
import json
import os
import random
import string
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ridgeline

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from llama_server import TinyLlama, llama_server, write_gguf

SHAPE = TinyLlama(layers=3, hidden=256, heads=4, kv_heads=2, width=704, vocabulary=512, context=256)
# From 32 tokens on, conda-forge's build leaves its own SSE kernels for MKL, which is as another engine.
SLOTS, BATCH_TOKENS = 8, 24
CLOSED_REQUESTS = 24
CLOSED = {(16, 48): (1, 3, 8), (128, 16): (1, 3, 8)}  # clients, by prompt and answer
PROMPT, ANSWER = 64, 32  # of the sweep, and of no closed loop
LOADS = (0.15, 0.3, 0.45, 0.6, 0.8)  # of the predicted capacity
ADDED_TOKENS = 4  # the tokenizer's own: a start, and a leading space in three bytes. Each letter is one more
TARGET, LIMIT = 1.5, 0.12  # times the measured time per token under the lightest load; the error allowed in its rate


@dataclass(frozen=True)
class Measured:
    sent_s: np.ndarray
    ttft_s: np.ndarray
    tpot_s: np.ndarray
    elapsed_s: float

    @property
    def rate_per_s(self):
        return (len(self.sent_s) - 1) / np.ptp(self.sent_s)


def measured(benchmark, lengths):
    if failed := benchmark["requests"]["errored"]:
        raise SystemExit(f"{len(failed)} requests failed: {failed[0]['info']['error']}")
    done = benchmark["requests"]["successful"]
    if (found := {(each["prompt_tokens"], each["output_tokens"]) for each in done}) != {lengths}:
        raise SystemExit(f"The server counted the lengths {sorted(found)[:5]}, and not {lengths}.")
    sent_s, ended_s, ttft_ms, tpot_ms = (
        np.array([each[key] for each in done])
        for key in ("request_start_time", "request_end_time", "time_to_first_token_ms", "inter_token_latency_ms")
    )
    return Measured(sent_s, ttft_ms / 1e3, tpot_ms / 1e3, ended_s.max() - sent_s.min())


def send(program, url, folder, lengths, profile, key, values, until):
    """One run of GuideLLM, with a stage for each of `values`. No two prompts begin alike, so none is cached."""
    name, dice = f"{profile}-{lengths[0]}x{lengths[1]}", random.Random(0)
    prompts, report = folder / f"{name}.jsonl", folder / f"{name}.json"
    texts = ("".join(dice.choices(string.ascii_letters, k=lengths[0] - ADDED_TOKENS)) for _ in range(5000))
    prompts.write_text(
        "".join(json.dumps({"prompt": text, "output_tokens_count": lengths[1]}) + "\n" for text in texts)
    )
    body = {"temperature": 0, "cache_prompt": False}
    backend = {"kind": "openai_http", "target": url, "request_format": "/v1/completions", "extras": {"body": body}}
    command = [
        *(program, "run", "--backend", json.dumps(backend), "--disable-console"),
        *("--profile", f"kind={profile}", "--override", f"profile.{key}", ",".join(map(str, values))),
        *("--constraint", until, "--data-loader", "kind=pytorch,num_workers=0"),
        *("--data", json.dumps({"kind": "json_file", "path": str(prompts)})),
        *("--output", json.dumps({"kind": "json", "path": str(report)})),
    ]
    settings = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hub"), "NO_PROXY": "127.0.0.1"}
    settings["GUIDELLM__MAX_WORKER_PROCESSES"] = "1"
    ran = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise SystemExit(f"GuideLLM failed:\n{ran.stderr[-2000:]}")
    return [measured(benchmark, lengths) for benchmark in json.loads(report.read_text())["benchmarks"]]


def calibrate(loops, model, machine, folder):
    engine = {"engine": "llamacpp", "max_batch": SLOTS, "max_batched_tokens": BATCH_TOKENS}
    rows = [
        {"model": model, "accelerator": machine, **engine, "concurrency": clients, "requests": len(run.ttft_s)}
        | {"input_tokens": prompt, "output_tokens": answer}
        | {"output_tokens_per_s": round(answer * len(run.ttft_s) / run.elapsed_s, 2)}
        | {"ttft_ms": round(1e3 * run.ttft_s.mean(), 2), "tpot_ms": round(1e3 * run.tpot_s.mean(), 2)}
        for (prompt, answer), clients, run in loops
    ]
    with (folder / "closed.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    print(ridgeline.calibrate(folder / "closed.csv", out=folder / "calibration.toml"), flush=True)
    return folder / "calibration.toml"


def predict(model, machine, calibration, **load):
    limits = {"max_num_seqs": SLOTS, "max_num_batched_tokens": BATCH_TOKENS, "replicas": 1, "tp": 1, "pp": 1}
    lengths = {"input_tokens": PROMPT, "output_tokens": ANSWER, "lengths": "fixed"}
    answer = ridgeline.serve(model, on=machine, engine="llamacpp", calibration=calibration, **limits, **lengths, **load)
    return answer.options[0]


def rate_at(rates, times_s, target_s):
    """Where the curve first passes the target."""
    over = next((index for index, time_s in enumerate(times_s) if time_s > target_s), 0)
    return float(np.interp(target_s, times_s[over - 1 : over + 1], rates[over - 1 : over + 1])) if over else None


def compare(rates, predictions, runs):
    """Each stage is short, so its own rate strays from the one asked for. Predictions are read off at its own."""
    real_rates = [run.rate_per_s for run in runs]
    print(
        "\n| Requests a second | Sent | First token, p95 | Each token, p95 | Each token, mean |\n|--:|--:|--:|--:|--:|"
    )
    figures = [("ttft_s", "p95"), ("tpot_s", "p95"), ("tpot_s", "mean")]
    curves = [[getattr(getattr(each, name), statistic) for each in predictions] for name, statistic in figures]
    for rate, run in zip(real_rates, runs, strict=True):
        real = np.quantile(run.ttft_s, 0.95), np.quantile(run.tpot_s, 0.95), run.tpot_s.mean()
        ours = (np.interp(rate, rates, curve) for curve in curves)
        cells = (f"{1e3 * predicted_s:.1f}, {1e3 * real_s:.1f}" for predicted_s, real_s in zip(ours, real, strict=True))
        print(f"| {rate:.1f} | {len(run.ttft_s)} | {' | '.join(cells)} |")
    means_s = [run.tpot_s.mean() for run in runs]
    target_s = TARGET * means_s[0]
    ours, real = rate_at(rates, curves[2], target_s), rate_at(real_rates, means_s, target_s)
    print(
        f"\nA cell is predicted, then measured, in ms. The knee is where a token's mean passes {1e3 * target_s:.1f} ms:"
    )
    if not (ours and real):
        print("one of the two curves does not pass it inside the sweep.")
        return False
    print(f"predicted at {ours:.2f} requests a second, and measured at {real:.2f} ({ours / real - 1:+.0%}).")
    return abs(ours / real - 1) <= LIMIT


def prove(folder, guidellm, seconds):
    model, machine = write_gguf(folder / "model.gguf", SHAPE), folder / "machine.toml"
    ridgeline.measure("compute", device="cpu", out=machine)
    flags = ("--parallel", SLOTS, "--ctx-size", SLOTS * SHAPE.context, "--batch-size", BATCH_TOKENS, "--cache-ram", 0)
    with llama_server(model, *flags) as server:
        loops = []
        for lengths, clients in CLOSED.items():
            until = f"kind=max_requests,count={CLOSED_REQUESTS}"
            runs = send(guidellm, server.url, folder, lengths, "concurrent", "streams", clients, until)
            loops += [(lengths, count, run) for count, run in zip(clients, runs, strict=True)]
        calibration = calibrate(loops, model, machine, folder)
        capacity = predict(model, machine, calibration, concurrency=SLOTS).requests_per_s
        rates = [round(load * capacity, 2) for load in np.arange(0.05, 1.2, 0.05).tolist()]
        predictions = [predict(model, machine, calibration, rate=rate, simulate=2000) for rate in rates]
        swept = [round(load * capacity, 2) for load in LOADS]
        print(f"\nPredicted capacity: {capacity:.1f} requests a second. Now sending {swept}.", flush=True)
        until = f"kind=max_duration,seconds={seconds}"
        runs = send(guidellm, server.url, folder, (PROMPT, ANSWER), "poisson", "rate", swept, until)
    return compare(rates, predictions, runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--guidellm", default="guidellm", help="the load generator's program")
    parser.add_argument("--seconds", type=float, default=30, help="of each rate")
    parser.add_argument("--keep", type=Path, help="an empty folder for the model, the reports and the calibration")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # before PyTorch starts, so that the machine is measured as the server uses it
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if prove((arguments.keep or Path(scratch)).absolute(), arguments.guidellm, arguments.seconds) else 1)


if __name__ == "__main__":
    main()
