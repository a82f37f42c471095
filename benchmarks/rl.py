"""Times the whole plan of the bundled RL example: GRPO on a 32B model and 256 GPUs, with every remedy searched again.

Each is a whole process, in CPU seconds, the least of several runs. Exits 1 if the plan passes 5 s or 500 MB.
"""

import argparse
import os
import subprocess
import sys

LIMIT_S, LIMIT_BYTES = 5.0, 500e6
COMMANDS = {"plan": ["plan"], "plan --example rl": ["plan", "--example", "rl"]}


def measured(arguments: list[str]) -> tuple[float, float]:
    """CPU seconds, and the peak of resident memory."""
    process = subprocess.Popen([sys.executable, "-m", "ridgeline", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"ridgeline {' '.join(arguments)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    rounds = [[measured(command) for command in COMMANDS.values()] for _ in range(parser.parse_args().repeats)]
    least = dict(zip(COMMANDS, map(min, zip(*rounds, strict=True)), strict=True))
    for name, (seconds, size_bytes) in least.items():
        print(f"{name:<20}{seconds:6.2f} s{size_bytes / 1e6:6.0f} MB")
    seconds, size_bytes = least["plan --example rl"]
    print(f"RL over the pre-training plan: {seconds / least['plan'][0]:.2f}")
    return int(seconds > LIMIT_S or size_bytes > LIMIT_BYTES)


if __name__ == "__main__":
    sys.exit(main())
