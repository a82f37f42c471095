"""The storage, loader and host stages: what stands between the files and the accelerators.

They work ahead of the accelerators, so the slowest of the four sets the pace and hides the others.
"""

import math
from dataclasses import dataclass

from ridgeline._base import show
from ridgeline._base.quantity import Quantity, Unit
from ridgeline._plan.defaults import Defaults, source_of
from ridgeline._plan.stage import Stage, StageName
from ridgeline._site import loader, storage
from ridgeline._site.storage import Dataset, SampleRates, Store
from ridgeline._spec.assumption import Citation, guess
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.workload import Workload

_TOKEN_BYTES = 4
_PIXEL_BYTES = 3 * 4  # three channels in fp32, as torchvision's transforms leave them
_LARGEST_IMAGE_BYTES = 10e6  # larger files are taken to be shards
_MEASURED = Citation("measured, in the hardware file")
_GUIDE = Citation("NVIDIA's DGX SuperPOD guide (RA-11333-001, table 6), for a cluster of this size")


def _takes_images(workload: Workload) -> bool:
    return workload.model.kind == "vision"


def find_store(workload: Workload, cluster: Cluster, defaults: Defaults, *, reads_only: bool = False) -> Store:
    """The file's rates, or else the measured machine's, or else a reference design's."""
    given, measured = workload.tables.storage, cluster.node.measurements
    guide = storage.guide_read_bytes_per_s(cluster.accelerators, _takes_images(workload))

    def rate(key: str, what: str, reached: float | None, default: float, source: Citation) -> float:
        if reads_only and key != "read":
            return default
        unit: Unit = "1/s" if key == "file_rate" else "bytes/s"
        source = _MEASURED if reached else source
        return defaults.pick(getattr(given, key), reached or default, what, unit, source, f"storage.{key}")

    files = defaults.constants.get("feed.store_files_per_s"), source_of("feed.store_files_per_s")
    return Store(
        read_bytes_per_s=rate("read", "Store's read rate", measured.storage_read_bytes_per_s, guide, _GUIDE),
        write_bytes_per_s=rate("write", "Store's write rate", measured.storage_write_bytes_per_s, guide / 2, _GUIDE),
        files_per_s=rate("file_rate", "Files that the store opens", measured.storage_files_per_s, *files),
        local_cache=given.local_cache,
    )


def _find_dataset(workload: Workload, run_samples: float, seq_len: int, defaults: Defaults) -> Dataset:
    data, images = workload.tables.data, _takes_images(workload)
    samples: float | None = data.samples
    if samples is None and images and data.files and (data.size or 0.0) / data.files <= _LARGEST_IMAGE_BYTES:
        samples = data.files
        defaults.note("Samples in the data set", Quantity(samples, "count"), guess("one for each file"), "data.samples")
    size_bytes = data.size
    if samples is None or size_bytes is None:
        if sample_bytes := workload.sized_model.cached_sample_bytes or 0.0:
            why = guess("its latents and its prompt's embedding, encoded beforehand")
            defaults.note("A stored sample", Quantity(sample_bytes, "bytes"), why, "data.samples")
        elif images:
            sample_bytes = defaults.constant(None, "feed.image_bytes", "A stored image", "bytes", "data.samples")
        else:
            sample_bytes = seq_len * _TOKEN_BYTES
            defaults.note(
                "A stored token", Quantity(_TOKEN_BYTES, "bytes"), guess("tokenized beforehand"), "data.samples"
            )
        if samples is None:
            samples = max(1.0, size_bytes / sample_bytes) if size_bytes else run_samples
        why = guess("from its samples" if data.samples or data.files else "each sample is read once")
        size_bytes = defaults.pick(size_bytes, samples * sample_bytes, "Data set", "bytes", why, "data.size")
    shards = max(1, round(size_bytes / storage.SHARD_BYTES))
    why = guess(f"shards of {show.size(storage.SHARD_BYTES)}")
    files = defaults.pick(data.files, shards, "Files in the data set", "count", why, "data.files")
    return Dataset(size_bytes=size_bytes, files=files, samples=samples)


@dataclass(frozen=True, kw_only=True)
class InputHost:
    """A node's side of the input path. Rates are the whole cluster's."""

    cores: int  # of one node
    in_use: int  # accelerators of one node
    core_samples_per_s: float
    decode_samples_per_s: float
    decoded_bytes: float
    copy_bytes_per_s: float
    memory_bytes: float | None  # of one node


def find_host(
    workload: Workload, cluster: Cluster, seq_len: int, defaults: Defaults, *, raw_text: bool = False
) -> InputHost:
    data, node, constants = workload.tables.data, cluster.node, defaults.constants
    in_use = min(node.count, cluster.accelerators)
    share = max(1, (node.cpu_cores or 1) * in_use // node.count)
    why = guess("all that these accelerators' hosts have")
    cores = int(defaults.pick(data.loader_cores, share, "Loader cores a node", "count", why, "data.loader_cores"))
    if node.cpu_cores and cores > 2 * node.cpu_cores:
        defaults.warnings.append(f"data.loader_cores is {cores:,}, and a {node.key} has {node.cpu_cores} cores.")
    if _takes_images(workload):
        reached = node.measurements.decodes_per_core_s
        usual = reached or constants.get("feed.images_per_s")
        source = _MEASURED if reached else source_of("feed.images_per_s")
        decoded_bytes = float((workload.model.image_size or 0) ** 2 * _PIXEL_BYTES)
        why = guess("three channels in fp32")
        decoded_bytes = defaults.pick(
            data.decoded_size, decoded_bytes, "A decoded image", "bytes", why, "data.decoded_size"
        )
    elif not raw_text and (cached_bytes := workload.sized_model.cached_sample_bytes):  # read as token ids are
        usual, source = constants.get("feed.tokens_per_s") * _TOKEN_BYTES / cached_bytes, source_of("feed.tokens_per_s")
        decoded_bytes = data.decoded_size or cached_bytes
    else:
        name = "feed.tokenized_per_s" if raw_text else "feed.tokens_per_s"
        usual, source = constants.get(name) / seq_len, source_of(name)
        decoded_bytes = data.decoded_size or seq_len * 2 * _TOKEN_BYTES  # ids and labels
    rate = defaults.pick(data.decode_rate, usual, "Samples that a core decodes", "1/s", source, "data.decode_rate")
    return InputHost(
        cores=cores,
        in_use=in_use,
        core_samples_per_s=rate,
        decode_samples_per_s=cluster.accelerators * loader.decode_samples_per_s(rate, cores / in_use, constants),
        decoded_bytes=decoded_bytes,
        copy_bytes_per_s=cluster.accelerators * loader.copy_bytes_per_s(cluster.accelerator, constants),
        memory_bytes=node.host_memory_bytes,
    )


def cores_needed(host: InputHost, cluster: Cluster, samples_per_s: float, defaults: Defaults) -> float:
    each = samples_per_s / cluster.accelerators
    return host.in_use * loader.workers_needed(each, host.core_samples_per_s, defaults.constants)


def loader_stage(host: InputHost, samples_per_s: float, needed: float, wall_s: float) -> Stage:
    note = f"{show.plural(host.cores, 'core')} a node decode {show.count(host.decode_samples_per_s)} samples a second"
    if samples_per_s > host.decode_samples_per_s:
        cores = show.plural(math.ceil(needed), "core")
        note += f", and the accelerators want {show.count(samples_per_s)}, which takes {cores}"
    return Stage(
        samples_per_s, host.decode_samples_per_s, "samples a second", "samples/s", wall_s=wall_s, note=f"{note}."
    )


def host_stage(host: InputHost, samples_per_s: float, held_bytes: float, wall_s: float, launch_share: float) -> Stage:
    """The tighter of the PCIe copy and host memory. `wall_s` also has the time of launching kernels."""
    copied = samples_per_s * host.decoded_bytes
    note = (
        f"Launches and other host work take {show.percent(launch_share)} of a step, samples ask for "
        f"{show.percent(copied / host.copy_bytes_per_s)} of the host links, and a host holds {show.gib(held_bytes)}."
    )
    if host.memory_bytes and held_bytes / host.memory_bytes > copied / host.copy_bytes_per_s:
        return Stage(held_bytes, host.memory_bytes, "a host's memory", "bytes", wall_s=wall_s, note=note)
    return Stage(copied, host.copy_bytes_per_s, "copies over PCIe", "bytes/s", wall_s=wall_s, note=note)


@dataclass(frozen=True, kw_only=True)
class Feed:
    """The path of training samples from the store to the accelerators."""

    dataset: Dataset
    store: Store
    supply: SampleRates
    host: InputHost
    epochs: float
    cores_needed: float  # to keep up
    wanted_samples_per_s: float
    paced_s: dict[StageName, float]  # time in which storage, the loader or the host link sets the pace
    unstalled_s: float  # time in which the accelerators do
    stalled_s: float  # the part of `paced_s` in which they stand idle

    @property
    def wanted_read_bytes_per_s(self) -> float:
        return self.wanted_samples_per_s * self.dataset.sample_bytes

    @property
    def work_s(self) -> float:
        return self.unstalled_s + sum(self.paced_s.values())

    def stages(self, held_bytes: float, launch_s: float, launch_share: float) -> dict[StageName, Stage]:
        wanted = self.wanted_samples_per_s
        return {
            "storage": _storage_stage(self, self.paced_s["storage"]),
            "loader": loader_stage(self.host, wanted, self.cores_needed, self.paced_s["loader"]),
            "host": host_stage(self.host, wanted, held_bytes, self.paced_s["host"] + launch_s, launch_share),
        }


def _storage_stage(feed: Feed, wall_s: float) -> Stage:
    dataset, supply, wanted = feed.dataset, feed.supply, feed.wanted_samples_per_s
    note = f"The store supplies {show.count(supply.first_samples_per_s)} samples a second"
    if supply.first_samples_per_s < wanted:
        note += f", and the accelerators want {show.count(wanted)}"
    if supply.files_limit:
        note += f"; opening files of {show.size(dataset.file_bytes)} limits it, not bandwidth"
    if feed.epochs > 1.05:
        sources = {"the page cache": supply.page_cache_share, "local NVMe": supply.nvme_share}
        cached = [f"{show.percent(share)} in {name}" for name, share in sources.items() if share >= 0.005]
        note += f"; after the first epoch, reads find {show.listing(cached) or 'next to nothing in a cache'}"
    amount, capacity, measure, unit = dataset.size_bytes, feed.store.read_bytes_per_s, "bytes read", "bytes/s"
    if supply.files_limit:
        amount, capacity, measure, unit = dataset.files, feed.store.files_per_s, "files a second", "files/s"
    demand = wanted * amount / dataset.samples
    return Stage(demand, capacity, measure, unit, wall_s=wall_s, note=f"{note}.")


def feed_run(
    workload: Workload, cluster: Cluster, samples: float, seq_len: int, wanted_samples_per_s: float, defaults: Defaults
) -> Feed:
    """Takes `samples` through the input path, the first epoch apart from the later ones."""
    dataset = _find_dataset(workload, samples, seq_len, defaults)
    store, host = find_store(workload, cluster, defaults), find_host(workload, cluster, seq_len, defaults)
    epochs = samples / dataset.samples
    supply = storage.supply(dataset, store, cluster, epochs, defaults.constants)
    if epochs > 1:
        defaults.constant(None, "feed.page_cache_share", "Host memory for the page cache", "share")
        if store.local_cache:
            defaults.constant(None, "feed.nvme_bytes_per_s", "Local NVMe for each accelerator", "bytes/s")
    if store.local_cache and not cluster.node.local_nvme_bytes:
        defaults.warnings.append(f"storage.local_cache does nothing: no local NVMe is known for {cluster.node.key}.")

    first = min(samples, dataset.samples)
    paced_s: dict[StageName, float] = {"compute": 0.0, "storage": 0.0, "loader": 0.0, "host": 0.0}
    stalled_s = 0.0
    for count, stored in ((first, supply.first_samples_per_s), (samples - first, supply.later_samples_per_s)):
        copied = host.copy_bytes_per_s / host.decoded_bytes
        rates = dict(zip(paced_s, (wanted_samples_per_s, stored, host.decode_samples_per_s, copied), strict=True))
        slowest = min(rates, key=rates.__getitem__)
        paced_s[slowest] += count / rates[slowest]
        stalled_s += count * (1 / rates[slowest] - 1 / wanted_samples_per_s)

    return Feed(
        dataset=dataset,
        store=store,
        supply=supply,
        host=host,
        epochs=epochs,
        cores_needed=cores_needed(host, cluster, wanted_samples_per_s, defaults),
        wanted_samples_per_s=wanted_samples_per_s,
        unstalled_s=paced_s.pop("compute"),
        paced_s=paced_s,
        stalled_s=stalled_s,
    )
