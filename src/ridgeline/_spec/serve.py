"""The flags of `serve`."""

from pathlib import Path

from ridgeline._base.option_table import FILE, FOLDER, TIME, OptionTable, option
from ridgeline._spec import shared_options as shared
from ridgeline._spec.diffusion_job import SamplingOptions
from ridgeline._spec.serving_job import ServingJob
from ridgeline._spec.shared_options import CALIBRATION, HARDWARE, MODEL


class _Fleets(OptionTable):
    on: object = option(HARDWARE, "Accelerators, nodes or hardware files, with commas.", shared.DEFAULT_ACCELERATOR)


class DeployFlags(OptionTable):
    config: list[str | Path] | None = option(
        shared.CONFIGS, "A running fleet to judge: its command, script, engine YAML or manifest. Flags override it."
    )
    like: Path | None = option(FILE, "Load: as in a recording of servers' metrics, or a benchmark's result.")
    write: Path | None = option(FOLDER, "Write the command, and a Kubernetes Deployment, Service and autoscaler.")
    cold_start: float = option(TIME.within(1, 7200), "For autoscaling: until a new replica takes requests.", "5min")


class ServeFlags(SamplingOptions, DeployFlags, ServingJob, _Fleets):
    """Find the cheapest fleet that meets latency targets at a load.

    It simulates each request. --full adds the fleet at twice the traffic, with a replica down and under a flood.

    \b
    Examples:
      ridgeline serve llama-3.1-70b --on h100,h200,b200 --precision fp8 \\
        --rate 50 --input-tokens 2000 --output-tokens 300 --ttft 500ms --tpot 40ms
      ridgeline serve llama-3.1-70b --tpot 50ms --spares 1 \\
        --tenant premium:rate=10,ttft=500ms --tenant free:rate=40,ttft=2s
      ridgeline serve llama-3.1-8b --on h200 --replicas 8 --requests log.csv
      ridgeline serve --config deployment.yaml --like recording/ --ttft 1s
      ridgeline serve resnet-50 --on l4,jetson-agx-orin --rate 60 --deadline 40ms
      ridgeline serve flux.1-dev --on h100,b200 --rate 2 --deadline 10s --compile
    """

    model: str = option(MODEL, "Names, configs or Hugging Face ids, with commas.", positional=True)
    network: float | None = shared.NETWORK
    prices: str | Path | None = shared.PRICES
    calibration: Path | None = CALIBRATION
    full: bool = shared.FULL
