"""Runs the planted jobs under `ridgeline watch` on a CUDA GPU, and lays each verdict beside the planted cause.

    python benchmarks/gpu/verdicts.py FOLDER [NAME...]

A job whose recording is already in FOLDER is only judged again, which needs no GPU. Each is judged with its trace and
without. It exits 1 if a verdict is wrong. The jobs are sized for an 80 GB H100, and take about four minutes.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import ridgeline

# The verdicts that are right, and a finding that must be there. With none, there must be no alarm.
BUSY = {"compute", "memory"}
PLANTED = {
    "healthy": (BUSY, None),
    "logging_its_loss": (BUSY, None),
    "hidden_loader": (BUSY, None),
    "hidden_host": (BUSY, None),
    "compiled": (BUSY, None),
    "graphed": (BUSY, None),
    "nccl": (BUSY, None),
    "element_wise": (BUSY, "memory-bound-kernels"),
    "fp32": (BUSY, "no-tensor-cores"),
    "slow_loader": ({"data"}, "loader-stall"),
    "slow_host": ({"host"}, "host-code"),
    "small_kernels": ({"host"}, "launch-bound"),
    "pageable_copies": ({"transfer"}, "exposed-transfers"),
    "straggler": ({"host"}, "straggler"),
    "stuck_kernel": (None, "hang"),
    "leak": (None, "out-of-memory"),
    "fragmented": (None, "out-of-memory"),
    "bad_index": (None, "job-failed"),
}
RANKS = {"nccl": 1, "straggler": 2}


def record(name, folder):
    torchrun = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", str(RANKS.get(name))]
    job = [sys.executable, *(torchrun if name in RANKS else []), str(Path(__file__).with_name("planted_jobs.py")), name]
    patience = ["--hang-after", "3s"] if name == "stuck_kernel" else []
    watch = [sys.executable, "-m", "ridgeline", "watch", "--out", str(folder), *patience, "--"]
    with folder.with_suffix(".txt").open("w") as output:
        subprocess.run([*watch, *job], stdout=output, stderr=output, check=False, timeout=180)


def diagnose_without_traces(folder):
    with tempfile.TemporaryDirectory() as scratch:
        return ridgeline.diagnose(
            shutil.copytree(folder, Path(scratch, "run"), ignore=shutil.ignore_patterns("traces"))
        )


def judge(name, folder):
    verdicts, code = PLANTED[name]
    whole = ridgeline.diagnose(folder).to_dict()
    untraced = diagnose_without_traces(folder).to_dict()
    codes = [finding["code"] for finding in whole["findings"]]
    alarms = [finding["code"] for finding in whole["findings"] if finding["severity"] != "note"]
    right = (verdicts is None or whole["verdict"] in verdicts) and (code in codes if code else not alarms)
    print(f"{name:17} {'right' if right else 'WRONG':6} {whole['verdict']:14} {untraced['verdict']:14}", *codes)
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=PLANTED)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        if not (arguments.folder / name).exists():
            record(name, arguments.folder / name)
    print(f"{'job':24} {'verdict':14} {'with no trace':14} findings")
    judged = [judge(name, arguments.folder / name) for name in arguments.names]
    sys.exit(not all(judged))


if __name__ == "__main__":
    main()
