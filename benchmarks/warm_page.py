"""A question to a warm `ridgeline ui`, beside the same question as a cold command. Needs the `ui` extra.

Wall time, the median of several runs taken in turn. The page gets its verdict and figures first, then the whole answer
that the command prints, and last the charts that need reruns. Exits 1 if a whole answer is no quicker than the command.
"""

import json
import re
import shlex
import statistics
import subprocess
import sys
import time
from urllib.request import ProxyHandler, Request, build_opener

ROUNDS = 5
RIDGELINE = [sys.executable, "-m", "ridgeline"]
QUESTIONS = {  # each with the time that the page aims for
    "memory": ({"model": "llama-3.1-70b", "on": "h100", "context": "8192"}, 0.3),
    "train": ({"model": "llama-3.1-70b", "on": "h100", "accelerators": "256", "tokens": "2T"}, 0.3),
    "serve": ({"model": "llama-3.1-70b", "on": "h100", "rate": "20", "ttft": "500ms", "tpot": "40ms"}, 1.5),
    "plan": ({"training.model": "llama-3.1-70b", "training.tokens": "2T", "cluster.accelerators": "512"}, 1.5),
}


def warm(address: str, command: str, fields: dict[str, str]) -> tuple[list[float], str]:
    """The times to the verdict, the whole answer and the last chart; and the equal command."""
    body = json.dumps({"command": command, "fields": fields}).encode()
    request, start = Request(f"{address}/page/answer", body, {"Content-Type": "application/json"}), time.perf_counter()
    with build_opener(ProxyHandler({})).open(request) as reply:
        parts = {name: (time.perf_counter() - start, part) for line in reply for name, part in json.loads(line).items()}
    whole_s, view = parts["view"]
    return [parts.get("headline", parts["view"])[0], whole_s, max(at_s for at_s, _ in parts.values())], view["command"]


def cold_s(line: str) -> float:
    start = time.perf_counter()
    subprocess.run([*RIDGELINE, *shlex.split(line)[1:]], capture_output=True, check=True)
    return time.perf_counter() - start


def main() -> int:
    slower = False
    with subprocess.Popen([*RIDGELINE, "ui", "--port", "0", "--no-open"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://[\d.]+:\d+", server.stdout.readline())[0]
            for command, (fields, aim_s) in QUESTIONS.items():
                _, line = warm(address, command, fields)
                rounds = [(*warm(address, command, fields)[0], cold_s(line)) for _ in range(ROUNDS)]
                verdict_s, whole_s, last_s, command_s = map(statistics.median, zip(*rounds, strict=True))
                slower |= whole_s >= command_s
                times = f"verdict {verdict_s:.2f} s (aim {aim_s})  whole {whole_s:.2f} s  last chart {last_s:.2f} s"
                print(f"{command:<7}{times}  cold {command_s:.2f} s  {command_s / whole_s:4.1f}x")
        finally:
            server.terminate()
    return int(slower)


if __name__ == "__main__":
    sys.exit(main())
