"""How fast samples arrive from a shared store, the page cache and local NVMe."""

from dataclasses import dataclass

import numpy as np

from ridgeline._cost.constants import Constants
from ridgeline._spec.hardware import Cluster

SHARD_BYTES = 1e9

# Accelerators, and the read rate that NVIDIA's DGX SuperPOD guide (RA-11333-001, table 6) gives them. Writes are half.
_GUIDE_ACCELERATORS = (8, 256, 1024)
_GUIDE_READ_BYTES_PER_S = {"text": (4e9, 15e9, 60e9), "images": (8e9, 40e9, 160e9)}


@dataclass(frozen=True, kw_only=True)
class Dataset:
    size_bytes: float
    files: float
    samples: float

    @property
    def sample_bytes(self) -> float:
        return self.size_bytes / self.samples

    @property
    def file_bytes(self) -> float:
        return self.size_bytes / self.files


@dataclass(frozen=True, kw_only=True)
class Store:
    """Rates for the whole cluster."""

    read_bytes_per_s: float
    write_bytes_per_s: float
    files_per_s: float
    local_cache: bool = False  # each node keeps its part of the data on its own NVMe after the first epoch


@dataclass(frozen=True, kw_only=True)
class SampleRates:
    first_samples_per_s: float
    later_samples_per_s: float  # infinite when every later read hits the page cache
    page_cache_share: float  # of later epochs' reads
    nvme_share: float
    files_limit: bool  # opening files, not moving bytes, sets the store's rate


def guide_read_bytes_per_s(accelerators: int, images: bool) -> float:
    """The store that the SuperPOD guide gives a cluster, in proportion to size beyond its last row."""
    rates = _GUIDE_READ_BYTES_PER_S["images" if images else "text"]
    beyond = max(1.0, accelerators / _GUIDE_ACCELERATORS[-1])
    return float(np.interp(accelerators, _GUIDE_ACCELERATORS, rates)) * beyond


def _sample_s(dataset: Dataset, bytes_per_s: float, files_per_s: float) -> float:
    return max(dataset.size_bytes / bytes_per_s, dataset.files / files_per_s) / dataset.samples


def _page_cache_share(dataset: Dataset, cluster: Cluster, epochs: float, constants: Constants) -> float:
    """Each epoch is shuffled afresh, so a node may be asked for any sample, and hits only what it has read and kept."""
    room_bytes = (cluster.node.host_memory_bytes or 0.0) * constants.get("feed.page_cache_share")
    kept = min(1.0, room_bytes / dataset.size_bytes) ** constants.get("feed.page_cache_exponent")
    unseen, later = 1 - 1 / cluster.nodes, max(1.0, epochs - 1)
    seen = 1 - unseen * (1 - unseen**later) * cluster.nodes / later
    return min(kept, seen)


def supply(dataset: Dataset, store: Store, cluster: Cluster, epochs: float, constants: Constants) -> SampleRates:
    store_s = _sample_s(dataset, store.read_bytes_per_s, store.files_per_s)
    nvme_s = _sample_s(
        dataset,
        cluster.accelerators * constants.get("feed.nvme_bytes_per_s"),
        cluster.accelerators * constants.get("feed.nvme_files_per_s"),
    )
    nvme_bytes = cluster.nodes * (cluster.node.local_nvme_bytes or 0.0) if store.local_cache else 0.0
    page_cache = _page_cache_share(dataset, cluster, epochs, constants)
    nvme = (1 - page_cache) * min(1.0, nvme_bytes / dataset.size_bytes) if nvme_s < store_s else 0.0
    later_s = nvme * nvme_s + (1 - page_cache - nvme) * store_s
    return SampleRates(
        first_samples_per_s=1 / store_s,
        later_samples_per_s=1 / later_s if later_s > 0 else np.inf,
        page_cache_share=page_cache,
        nvme_share=nvme,
        files_limit=dataset.file_bytes * store.files_per_s < store.read_bytes_per_s,
    )
