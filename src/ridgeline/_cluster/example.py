"""A synthetic cluster: made-up jobs, started by this package's own strict queue, and written as sacct would."""

import math
import random
from datetime import UTC, datetime

import numpy as np

from ridgeline._base.units import HOUR_S
from ridgeline._cluster.replay import Arrivals, Rules, replay

NODES, PER_NODE, DAYS, JOBS = 24, 8, 42, 3400
_FIRST_DAY_S = datetime(2025, 1, 6, tzinfo=UTC).timestamp()
_TEAMS = {  # its share of the jobs, its jobs' sizes, and their median run in hours
    "synthetic-language": (0.11, (8, 8, 16, 16, 32, 64), 6.0),
    "synthetic-vision": (0.34, (1, 2, 4, 4, 8, 8), 4.0),
    "synthetic-speech": (0.2, (1, 1, 2, 4, 8), 3.0),
    "synthetic-students": (0.35, (1, 1, 1, 2), 1.0),
}
_STATES = {"COMPLETED": 0.74, "FAILED": 0.13, "CANCELLED": 0.08, "TIMEOUT": 0.04, "NODE_FAIL": 0.01}
_LIMITS_H = (1, 2, 4, 8, 12, 24, 48)
_USERS_IN_A_TEAM = 6


def _arrivals_s(draw: random.Random) -> list[int]:
    """Busiest on weekday afternoons."""
    hours = range(24 * DAYS)
    weights = [(1.3 - math.cos(2 * math.pi * (hour - 3) / 24)) * (1 if hour // 24 % 7 < 5 else 0.5) for hour in hours]
    return sorted(int((hour + draw.random()) * HOUR_S) for hour in draw.choices(hours, weights, k=JOBS))


def _job(draw: random.Random) -> tuple[int, int, int, int, str]:
    """Its team, size, run, limit and state."""
    (team,) = draw.choices(range(len(_TEAMS)), [share for share, _, _ in _TEAMS.values()])
    _, sizes, median_h = list(_TEAMS.values())[team]
    (state,) = draw.choices(list(_STATES), list(_STATES.values()))
    needed_h = min(median_h * draw.lognormvariate(0, 1), _LIMITS_H[-1])
    wanted_h = needed_h * (1 if state == "TIMEOUT" else draw.uniform(1.2, 5))
    limit_h = next((hours for hours in _LIMITS_H if hours >= wanted_h), _LIMITS_H[-1])
    run_h = {"COMPLETED": needed_h, "TIMEOUT": limit_h}.get(state, needed_h * draw.random())
    return team, draw.choice(sizes), math.ceil(run_h * HOUR_S), int(limit_h * HOUR_S), state


def _time(after_s: float) -> str:
    return f"{datetime.fromtimestamp(_FIRST_DAY_S + after_s, UTC):%Y-%m-%dT%H:%M:%S}"


def example_files() -> dict[str, str]:
    """The log and the list of nodes, by name."""
    draw = random.Random(0)
    arrival_s = _arrivals_s(draw)
    team, size, run_s, limit_s, state = map(np.array, zip(*(_job(draw) for _ in arrival_s), strict=True))
    user = np.array([draw.randrange(_USERS_IN_A_TEAM) for _ in arrival_s])
    jobs = Arrivals(
        arrival_s=np.array(arrival_s),
        run_s=run_s,
        limit_s=limit_s,
        nodes=-(-size // PER_NODE),
        per_node=np.minimum(size, PER_NODE),
        user=user,
        team=team,
    )
    lines = ["JobID|User|Account|Partition|State|Submit|Start|End|TimelimitRaw|NodeList|AllocTRES|TRESUsageInMax"]
    stints = replay(jobs, Rules(node_sizes=(PER_NODE,) * NODES), keep_stints=True).stints
    for stint in sorted(stints, key=lambda stint: stint.job):
        job, name = stint.job, list(_TEAMS)[team[stint.job]]
        times = "|".join(map(_time, (arrival_s[job], stint.start_s, stint.end_s)))
        nodes = ",".join(f"{node + 1:02}" for node in stint.nodes)
        peak_pct = 0 if size[job] == 1 and draw.random() < 0.3 else 100
        lines.append(
            f"{job + 1}|{name}-{user[job] + 1}|{name}|gpu|{state[job]}|{times}|{limit_s[job] // 60}|gpu[{nodes}]|"
            f"gres/gpu:h100={size[job]},gres/gpu={size[job]},node={len(stint.nodes)}|gres/gpuutil={peak_pct}"
        )
    nodes = f"NODELIST|PARTITION|GRES\ngpu[01-{NODES}]|gpu|gpu:h100:{PER_NODE}\n"
    return {"jobs.psv": "\n".join(lines) + "\n", "nodes.psv": nodes}
