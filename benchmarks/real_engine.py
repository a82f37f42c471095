"""Calibrates on closed loops of a real llama.cpp server, predicts an open-load sweep, and only then runs that sweep.

python benchmarks/real_engine.py [--guidellm PYTHON] [--requests N] [--keep DIR]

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
from functools import partial
from pathlib import Path

import numpy as np

import ridgeline

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from llama_server import TinyLlama, llama_server, write_gguf

# In fp32, because `measure` times PyTorch, whose 16-bit products on most CPUs are far slower than llama.cpp's.
SHAPE = TinyLlama(layers=3, hidden=256, heads=4, kv_heads=2, width=704, vocabulary=512, context=256, dtype="float32")
# From 32 tokens on, conda-forge's build leaves its own SSE kernels for MKL, which is as another engine.
SLOTS, BATCH_TOKENS, KV_PRECISION = 8, 24, "fp16"
CLOSED_REQUESTS, PROMPTS = 24, 1000
CLOSED = {(16, 48): (1, 3, 8), (128, 16): (1, 3, 8)}  # clients, by prompt and answer
PROMPT, ANSWER = 64, 32  # of the sweep, and of no closed loop
LOADS = (0.2, 0.35, 0.5, 0.7, 0.9)  # of the predicted capacity
ADDED_TOKENS = 4  # the tokenizer's own: a start, and a leading space in three bytes. Each letter is one more
TARGET, LIMIT = 1.5, 0.12  # times the measured time per token under the lightest load; the error allowed in its rate
GUIDELLM_SEED = 42  # its default
# GuideLLM starts new workers for each stage, and each would spend ten seconds on its imports.
START_GUIDELLM = """
import multiprocessing
multiprocessing.set_forkserver_preload(["guidellm.__main__"])
from guidellm.__main__ import cli
cli()
"""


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


def send(python, url, folder, lengths, profile, key, values, requests):
    """One run of GuideLLM, with a stage for each of `values`. No two prompts begin alike, so none is cached."""
    name, dice = f"{profile}-{lengths[0]}x{lengths[1]}", random.Random(0)
    prompts, report = folder / f"{name}.jsonl", folder / f"{name}.json"
    texts = ("".join(dice.choices(string.ascii_letters, k=lengths[0] - ADDED_TOKENS)) for _ in range(PROMPTS))
    prompts.write_text(
        "".join(json.dumps({"prompt": text, "output_tokens_count": lengths[1]}) + "\n" for text in texts)
    )
    body = {"temperature": 0, "cache_prompt": False}
    backend = {"kind": "openai_http", "target": url, "request_format": "/v1/completions", "extras": {"body": body}}
    command = [
        *(python, "-c", START_GUIDELLM, "run", "--backend", json.dumps(backend), "--disable-console"),
        *("--profile", f"kind={profile}", "--override", f"profile.{key}", ",".join(map(str, values))),
        *("--constraint", f"kind=max_requests,count={requests}"),
        *("--data", json.dumps({"kind": "json_file", "path": str(prompts)})),
        *("--output", json.dumps({"kind": "json", "path": str(report)})),
    ]
    settings = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hub"), "NO_PROXY": "127.0.0.1"}
    settings |= {"GUIDELLM__MAX_WORKER_PROCESSES": "1", "GUIDELLM__MP_CONTEXT_TYPE": "forkserver"}
    ran = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise SystemExit(f"GuideLLM failed:\n{ran.stderr[-2000:]}")
    return [measured(benchmark, lengths) for benchmark in json.loads(report.read_text())["benchmarks"]]


def calibrate(loops, model, machine, folder):
    engine = {
        "engine": "llamacpp",
        "kv_precision": KV_PRECISION,
        "max_batch": SLOTS,
        "max_batched_tokens": BATCH_TOKENS,
    }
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
    engine = {"engine": "llamacpp", "kv_precision": KV_PRECISION, "calibration": calibration}
    return ridgeline.serve(model, on=machine, **engine, **limits, **load).options[0]


def arrivals_s(rate, requests):
    """When GuideLLM will send a stage's requests. A short stage's bursts differ from a long run's."""
    dice = random.Random(GUIDELLM_SEED)
    return np.cumsum([dice.expovariate(rate) for _ in range(requests)])


def request_log(rate, requests, path):
    rows = "".join(f"{sent_s:.4f},{PROMPT},{ANSWER}\n" for sent_s in arrivals_s(rate, requests))
    path.write_text("time_s,input_tokens,output_tokens\n" + rows)
    return path


def rate_at(rates, times_s, target_s):
    """Where the curve first passes the target."""
    over = next((index for index, time_s in enumerate(times_s) if time_s > target_s), 0)
    return float(np.interp(target_s, times_s[over - 1 : over + 1], rates[over - 1 : over + 1])) if over else None


def compare(predictions, runs):
    """Prints the table and the knee, and says whether that is within the limit."""
    print("\nA cell is predicted, then measured, in ms.\n")
    print("| Requests a second | First token, p95 | Each token, p95 | Each token, mean |\n|--:|--:|--:|--:|")
    for ours, run in zip(predictions, runs, strict=True):
        pairs = [
            (ours.ttft_s.p95, np.quantile(run.ttft_s, 0.95)),
            (ours.tpot_s.p95, np.quantile(run.tpot_s, 0.95)),
            (ours.tpot_s.mean, run.tpot_s.mean()),
        ]
        cells = " | ".join(f"{1e3 * predicted_s:.1f}, {1e3 * real_s:.1f}" for predicted_s, real_s in pairs)
        print(f"| {run.rate_per_s:.2f} | {cells} |")
    rates, target_s = [run.rate_per_s for run in runs], TARGET * runs[0].tpot_s.mean()
    ours = rate_at(rates, [each.tpot_s.mean for each in predictions], target_s)
    real = rate_at(rates, [run.tpot_s.mean() for run in runs], target_s)
    print(f"\nThe knee, where a token's mean passes {1e3 * target_s:.1f} ms:", end=" ")
    if not (ours and real):
        print("one of the two curves does not pass it inside the sweep.")
        return False
    print(f"predicted at {ours:.2f} requests a second, and measured at {real:.2f} ({ours / real - 1:+.0%}).")
    return abs(ours / real - 1) <= LIMIT


def prove(folder, guidellm, requests):
    model, machine = write_gguf(folder / "model.gguf", SHAPE), folder / "machine.toml"
    ridgeline.measure("compute", device="cpu", out=machine)
    flags = ("--parallel", SLOTS, "--ctx-size", SLOTS * SHAPE.context, "--batch-size", BATCH_TOKENS, "--cache-ram", 0)
    with llama_server(model, *flags) as server:
        loops = []
        for lengths, clients in CLOSED.items():
            runs = send(guidellm, server.url, folder, lengths, "concurrent", "streams", clients, CLOSED_REQUESTS)
            loops += [(lengths, count, run) for count, run in zip(clients, runs, strict=True)]
        serve = partial(predict, model, machine, calibrate(loops, model, machine, folder))
        full = serve(concurrency=SLOTS, input_tokens=PROMPT, output_tokens=ANSWER, lengths="fixed", simulate=2000)
        sent_for_asked = (requests - 1) / np.ptp(arrivals_s(1, requests))
        rates = [round(float(load * full.requests_per_s / sent_for_asked), 2) for load in LOADS]
        predictions = [serve(requests=request_log(rate, requests, folder / f"{rate}.csv")) for rate in rates]
        print(f"\nPredicted capacity: {full.requests_per_s:.1f} requests a second. Now the sweep runs.", flush=True)
        runs = send(guidellm, server.url, folder, (PROMPT, ANSWER), "poisson", "rate", rates, requests)
    return compare(predictions, runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--guidellm", default=sys.executable, metavar="PYTHON", help="an interpreter that has GuideLLM")
    parser.add_argument("--requests", type=int, default=60, help="at each rate")
    parser.add_argument("--keep", type=Path, help="an empty folder for the model, the reports and the calibration")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # before PyTorch starts, so that the machine is measured as the server uses it
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        sys.exit(0 if prove(folder, arguments.guidellm, arguments.requests) else 1)


if __name__ == "__main__":
    main()
