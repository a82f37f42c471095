"""The command that starts one replica, with notes on what it leaves unset."""

from ridgeline._serving.launch.engines import COMMANDS, server_command
from ridgeline._serving.launch.notes import as_comments, by_hand, missing, reminders
from ridgeline._serving.launch.server import pool_servers
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.traffic.load import Load
from ridgeline._spec.serving_job import ServingJob


def launch_command(job: ServingJob, fleet: Fleet, load: Load) -> str | None:
    """None for an engine that has no server of its own to start."""
    if not (pools := pool_servers(job, fleet, load)):
        batcher = f"max_batch_size: {fleet.batching.max_num_seqs}\ndynamic_batching {{ }}"
        return f"# In the model's config.pbtxt, for Triton Inference Server\n{batcher}"
    if fleet.replica.engine not in COMMANDS:
        return None
    notes = as_comments([*missing(pools), *by_hand(pools), *reminders(pools)])
    return "\n".join([*notes, *(server_command(pool).script() for pool in pools)])
