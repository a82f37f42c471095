"""The tables of a workload file, and their keys."""

from ridgeline._base import limits
from ridgeline._base import option_table as takes
from ridgeline._base.option_table import BANDWIDTH, RATE, SIZE, SWITCH, TIME, WHOLE, OptionTable, option, subtable
from ridgeline._spec import shared_options as shared
from ridgeline._spec.diffusion_job import DiffusionJob
from ridgeline._spec.rl_job import RlJob
from ridgeline._spec.serving_job import ServingJob
from ridgeline._spec.site import Cost, Proposal, Requirements, Site
from ridgeline._spec.training_job import TrainingJob

_HARDWARE_LIST = shared.HARDWARE._replace(parse=shared.comma_list)
_SPARES = takes.WHOLE_OR_ZERO.within(0, limits.ACCELERATORS)


class ClusterTable(shared.FabricOptions):
    accelerator: tuple[str, ...] | None = option(
        _HARDWARE_LIST, "A catalog name or a hardware file; a list is ranked.", unset=shared.DEFAULT_ACCELERATOR
    )
    accelerators: int | None = option(shared.ACCELERATORS, "How many.", unset="sized")
    host_memory: float | None = option(SIZE, "Of one node.", unset="the node's")
    node_mtbf: float | None = option(TIME, "Mean time between one node's failures.", example="264 days")
    spare_nodes: int | None = option(_SPARES, "For training; powered, racked and paid for.", unset="as many as pay")
    calibration: str | None = shared.CALIBRATION


class Data(OptionTable):
    size: float | None = option(SIZE, "Of the stored data set.", example="60 TB")
    files: int | None = option(WHOLE, "In the data set.", example=60000)
    samples: int | None = option(WHOLE, "In the data set, which sets the epochs.")
    decode_rate: float | None = option(RATE, "Samples a second, for one core.", example="600/s")
    decoded_size: float | None = option(SIZE, "Of one sample as it crosses PCIe.")
    loader_cores: int | None = option(WHOLE, "Of one node.", unset="all of them", example=96)


class StorageTable(OptionTable):
    read: float | None = option(BANDWIDTH, "Read bandwidth, for the whole cluster.", example="40 GB/s")
    write: float | None = option(BANDWIDTH, "Write bandwidth, for the whole cluster.", example="20 GB/s")
    file_rate: float | None = option(RATE, "Files opened a second, by the whole cluster.", example="50000/s")
    local_cache: bool = option(SWITCH, "Keep the data on each node's NVMe after the first epoch.", False, example=True)


class Checkpoint(OptionTable):
    asynchronous: bool | None = option(SWITCH, "Write in the background, from a copy in host memory.", example=True)
    interval: float | None = option(TIME, "Of work between checkpoints.", unset="the best")
    restart: float | None = option(takes.TIME_OR_ZERO, "From a failure to a running job.", example="10 min")
    size: float | None = option(SIZE, "Of one checkpoint.")


class Tables(OptionTable):
    training: TrainingJob | None = option(takes.TABLE, "A training job, with the flags of `train`.")
    serving: ServingJob | None = option(takes.TABLE, "A service, with the flags of `serve`.")
    rl: RlJob | None = option(takes.TABLE, "Reinforcement learning on a language model.")
    diffusion: DiffusionJob | None = option(takes.TABLE, "A service that makes images or clips.")
    cluster: ClusterTable = subtable(ClusterTable, "The hardware.")
    data: Data = subtable(Data, "The data set and its loader.")
    storage: StorageTable = subtable(StorageTable, "The shared store.")
    checkpoint: Checkpoint = subtable(Checkpoint, "How a training run is saved.")
    site: Site = subtable(Site, "Power, cooling and space.")
    cost: Cost = subtable(Cost, "Prices, and the way to pay.")
    requirements: Requirements = subtable(Requirements, "What a plan must meet.")
    proposal: Proposal = subtable(Proposal, "What only you can say. The page marks what is left out as open.")


JOBS = {name: table for name, table in Tables.subtables().items() if issubclass(table, shared.JobTable)}
