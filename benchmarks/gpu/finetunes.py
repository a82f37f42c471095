"""Predicts fine-tunes on one GPU, runs the launches that `train` writes for them under `watch`, and compares.

    python benchmarks/gpu/finetunes.py FOLDER [--on h100]

The weights and texts are random. It needs transformers, peft and 50 GB of temporary disk.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import tomllib
from importlib.resources import files
from pathlib import Path
from statistics import median

import tokenizers
import torch
import transformers

import ridgeline

STEPS, WORDS = 12, 1000
JOBS = [
    {"model": "qwen3-0.6b", "seq_len": 512, "global_batch": 2},
    {"model": "qwen3-0.6b", "seq_len": 4096, "global_batch": 8},
    {"model": "llama-3.2-1b", "seq_len": 2048, "global_batch": 8},
    {"model": "llama-3.2-1b", "seq_len": 16384, "global_batch": 1, "recompute": "full", "lora_rank": 16},
    {"model": "llama-3.2-3b", "seq_len": 2048, "global_batch": 4},
    {"model": "qwen3-4b", "seq_len": 1024, "global_batch": 8, "lora_rank": 64},
    {"model": "llama-3.1-8b", "seq_len": 2048, "global_batch": 4, "lora_rank": 16},
    {"model": "llama-3.1-8b", "seq_len": 4096, "global_batch": 4, "lora_rank": 16, "recompute": "full"},
]


def shape(name):
    entry = tomllib.loads(files("ridgeline").joinpath("_data/models.toml").read_text())[name]
    own = {key: value for key, value in entry.items() if key not in ("like", "source", "hub", "aliases")}
    return {**(shape(entry["like"]) if "like" in entry else {}), **own}


def save_checkpoint(name, folder):
    with torch.device("cuda"):
        config = transformers.AutoConfig.for_model(**shape(name))
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(word): word for word in range(WORDS)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="0").save_pretrained(folder)


def save_texts(path):
    chance, tokens = random.Random(0), max(job["seq_len"] * job["global_batch"] for job in JOBS)
    texts = (" ".join(map(str, chance.choices(range(WORDS), k=tokens))) for _ in range(STEPS))
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def run(job, on, folder, scratch):
    """The errors of the step and the memory, or None if the job failed."""
    folder.mkdir(parents=True)
    predicted = ridgeline.train(**job, on=on, accelerators=1, stack="pytorch", write=folder / "launch")
    checkpoint = scratch / job["model"]
    if not checkpoint.exists():  # in a process of its own, so that this one holds none of the GPU
        subprocess.run([sys.executable, __file__, str(checkpoint), "--save", job["model"]], check=True)
    flags = f"--model {checkpoint} --max_steps {STEPS} --save_strategy no --output_dir {scratch / 'out'}".split()
    watch = [sys.executable, "-m", "ridgeline", "watch", "--out", str(folder / "run"), "--trace-every", "0", "--"]
    with (folder / "output.txt").open("w") as output:
        status = subprocess.call(
            [*watch, "bash", str(folder / "launch/run.sh"), *flags],
            env={**os.environ, "DATA_PATH": str(scratch / "texts.jsonl")},
            stdout=output,
            stderr=output,
        )
    print(*(f"{key}={value}" for key, value in job.items()), flush=True)
    if status:
        print(f"  FAILED with status {status}: see {folder / 'output.txt'}")
        return None
    (rank,) = ridgeline.diagnose(folder / "run").to_dict()["watched"]["ranks"]
    answer = predicted.to_dict()
    held_bytes = rank["peak_reserved_bytes"] + answer["memory_bytes"]["runtime"]  # which PyTorch does not count
    pairs = {
        "step, ms": (1e-3, rank["median_step_s"], answer["step_s"], answer["step_range_s"]),
        "memory, GiB": (2**30, held_bytes, answer["peak_memory_bytes"], answer["peak_memory_range_bytes"]),
    }
    for name, (unit, measured, middle, (low, high)) in pairs.items():
        print(
            f"  {name:12} measured {measured / unit:7.1f}  predicted {middle / unit:7.1f}"
            f" ({low / unit:.1f} to {high / unit:.1f})  {middle / measured - 1:+.0%}",
            flush=True,
        )
    return [abs(middle / measured - 1) for _, measured, middle, _ in pairs.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--on", default="h100")
    parser.add_argument("--save", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    if arguments.save:
        save_checkpoint(arguments.save, folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        save_texts(Path(scratch, "texts.jsonl"))
        errors = [run(job, arguments.on, folder / str(number), Path(scratch)) for number, job in enumerate(JOBS)]
    steps, memories = zip(*filter(None, errors), strict=True)
    print(f"median error: step {median(steps):.1%}, memory {median(memories):.1%}")
    sys.exit(None in errors)


if __name__ == "__main__":
    main()
