"""Changes around the accelerators: the store, the loader, the host link and checkpoints."""

import math
from collections.abc import Iterator

from ridgeline._base import show
from ridgeline._plan.chain.feed import Feed
from ridgeline._plan.chain.recovery import Recovery
from ridgeline._plan.job import Run
from ridgeline._plan.trial import Purchase, Trial, rounded_up
from ridgeline._site.storage import SHARD_BYTES

_QUICK_WRITE_S, _QUICK_READ_S = 30.0, 120.0  # of a checkpoint


def _more_bandwidth(wanted_bytes_per_s: float, has_bytes_per_s: float) -> Purchase:
    return Purchase("store_usd_per_gbyte_s", lambda _: (rounded_up(wanted_bytes_per_s) - has_bytes_per_s) / 1e9)


def _storage(run: Run, feed: Feed, recovery: Recovery) -> Iterator[Trial]:
    dataset, store, slow = feed.dataset, feed.store, run.costs_time("storage")
    if slow and feed.supply.files_limit and dataset.file_bytes < SHARD_BYTES / 2:
        shards = math.ceil(dataset.size_bytes / SHARD_BYTES)
        settings = {"data.files": shards, "data.samples": round(dataset.samples)}
        yield Trial(f"Pack the files into {show.plural(shards, 'shard')} of {show.size(SHARD_BYTES)}", settings)
    if slow and feed.epochs > 1 and run.cluster.node.local_nvme_bytes and not store.local_cache:
        yield Trial("Keep the data on local NVMe", {"storage.local_cache": True})
    if slow and feed.supply.files_limit:
        rate = rounded_up(feed.wanted_samples_per_s * dataset.files / dataset.samples)
        more = Purchase("store_usd_per_file_s", lambda _: rate - store.files_per_s)
        yield Trial(f"Open {show.count(rate)} files a second", {"storage.file_rate": f"{rate:g}/s"}, purchase=more)
    if not run.facility.standalone or slow:
        restoring = recovery.size_bytes / _QUICK_READ_S
        wanted = max(2 * store.read_bytes_per_s, feed.wanted_read_bytes_per_s, restoring)
        read = show.bandwidth(rounded_up(wanted))
        more = _more_bandwidth(wanted, store.read_bytes_per_s)
        yield Trial(f"Read the store at {read}", {"storage.read": read}, tempting=True, purchase=more)


def _loader(run: Run, feed: Feed) -> Iterator[Trial]:
    stage, node = run.stages["loader"], run.cluster.node
    if run.costs_time("loader") and stage.demand and stage.capacity:
        cores = min(math.ceil(feed.cores_needed), node.cpu_cores or feed.host.cores)
        if cores > feed.host.cores:
            yield Trial(f"Give the loader {cores:,} cores a node", {"data.loader_cores": cores})
        rate = rounded_up(feed.host.core_samples_per_s * stage.demand / stage.capacity)
        how = "store samples smaller or already decoded, or decode on the accelerator"
        yield Trial(f"Decode {show.count(rate)} samples a second a core", {"data.decode_rate": f"{rate:g}/s"}, how)
    host = run.stages["host"]
    if host.unit == "bytes/s" and (host.demand or 0.0) > (host.capacity or math.inf):
        size = f"{feed.host.decoded_bytes / 4:g} B"
        yield Trial("Copy samples as bytes, not fp32", {"data.decoded_size": size}, "convert them on the accelerator")


def _checkpoints(run: Run, feed: Feed, recovery: Recovery) -> Iterator[Trial]:
    if not run.costs_time("checkpoint"):
        return
    given = run.workload.tables.checkpoint
    if not given.asynchronous:
        yield Trial("Write checkpoints in the background", {"checkpoint.asynchronous": True})
    if given.interval:
        yield Trial("Checkpoint at the best interval", {"checkpoint.interval": None})
    wanted = max(4 * feed.store.write_bytes_per_s, recovery.size_bytes / _QUICK_WRITE_S)
    write = show.bandwidth(rounded_up(wanted))
    more = _more_bandwidth(wanted, feed.store.write_bytes_per_s)
    yield Trial(f"Write checkpoints at {write}", {"storage.write": write}, purchase=more)
    yield Trial("Restart in 2 min", {"checkpoint.restart": "2 min"}, "needs failures to be detected automatically")


def feed_trials(run: Run, feed: Feed, recovery: Recovery) -> Iterator[Trial]:
    yield from _storage(run, feed, recovery)
    yield from _loader(run, feed)
    yield from _checkpoints(run, feed, recovery)
