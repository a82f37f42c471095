"""The time of one optimizer step, for any number of layouts at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._base.categories import CATEGORIES, Category
from ridgeline._cost.constants import Constants
from ridgeline._cost.graph import backward, forward
from ridgeline._cost.graph.parts import vector
from ridgeline._cost.host import host_wait_s
from ridgeline._cost.ledger import Ledger, total
from ridgeline._cost.measured import cpu_exchange_s
from ridgeline._cost.operators import Collective, Kernel, Operator, Part
from ridgeline._cost.overlap import exposed_s, largest_of
from ridgeline._cost.power import Activity, busy_draw
from ridgeline._cost.price import price
from ridgeline._spec.layout import NO_SHARDING, SELECTIVE, Layout
from ridgeline._training import traffic
from ridgeline._training.memory import Memory, fits, peak_memory
from ridgeline._training.setup import Setup
from ridgeline._training.stages import PipelineStage, end_stages, whole_model
from ridgeline._training.states import gradient_bytes

Breakdown = dict[Category, Values]
_PARTS: tuple[Part, ...] = ("embedding", "layers", "head")
_HOST_RANKS = 8  # a larger node is a rack of hosts


@dataclass(frozen=True, kw_only=True)
class Step:
    breakdown_s: Breakdown  # as the slowest stage sees it
    memory: Memory
    fits: Values
    ledger: Ledger  # one micro-batch through the whole model, on one tensor rank
    traffic: Ledger  # gradients, sharded weights and pipeline sends of the first stage

    @property
    def step_s(self) -> Values:
        return total(self.breakdown_s.values())


def _forward_passes(operators: Sequence[Operator], setup: Setup, layout: Layout) -> Iterator[Operator]:
    """With what is recomputed, and the reference model's pass."""
    redone, passes = setup.recomputed_share(layout), 1 + (setup.recipe.objective == "dpo")
    cheap_again = passes + np.maximum(redone, layout.recompute == SELECTIVE)
    again = passes + redone
    for operator in operators:
        cheap = isinstance(operator, Kernel) and operator.cheap
        times = passes if operator.part != "layers" else cheap_again if cheap else again
        yield replace(operator, repeat=operator.repeat * times)


class _Timer:
    """Prices the pieces of a step under one stack."""

    def __init__(
        self, setup: Setup, layout: Layout, constants: Constants, operators: Sequence[Operator], learns: bool = True
    ) -> None:
        self.setup, self.layout, self.constants = setup, layout, constants
        self.software = setup.stack.software(setup.cluster, constants, setup.recipe.attention)
        operators = self._routed(operators) if setup.model.experts else operators
        if learns:
            gradients = backward(operators, gradient_bytes(setup, layout))
            operators = [*_forward_passes(operators, setup, layout), *gradients]
        self.ledger = self.price(operators)
        self._parts = {part: self._part(self.ledger.of_part(part)) for part in _PARTS}

    def price(self, operators: Sequence[Operator]) -> Ledger:
        return price(operators, self.setup.cluster, self.constants, self.software)

    def constant(self, name: str) -> float:
        return self.setup.stack.constant(name, self.constants)

    def _expert_handling(self, product: Kernel) -> Kernel:
        """Stacks permute, pad and cast around each grouped product, and issue part of that expert by expert."""
        shape = product.shape
        assert shape is not None
        values = shape.batch * shape.rows * (shape.depth + shape.columns) * self.constant("expert_passes")
        handling = vector("expert handling", values, self.setup.precision.activation_bytes)
        launches = shape.batch * self.constant("expert_launches")
        return replace(handling, native=True, launches=launches, repeat=product.repeat)

    def _routed(self, operators: Sequence[Operator]) -> list[Operator]:
        """With the experts' work as the busiest rank has it."""
        load: Values = 1.0
        if self.setup.recipe.expert_routing == "real":
            load = 1 + self.constants.get("training.routing_imbalance") * (1 - 1 / self.layout.ep)
        routed: list[Operator] = []
        for operator in operators:
            if isinstance(operator, Kernel) and operator.kind == "experts":
                product = replace(operator, repeat=operator.repeat * load)
                routed += [product, self._expert_handling(product)]
            elif isinstance(operator, Collective) and operator.group == "expert":
                routed.append(replace(operator, size_bytes=operator.size_bytes * load))
            else:
                routed.append(operator)
        return routed

    def _issue_s(self, ledger: Ledger) -> Values:
        """Host time to issue the operators."""
        layout = self.layout
        spans_nodes = (layout.pp > 1) & (layout.accelerators > self.setup.cluster.domain)
        peers = spans_nodes * ledger.collectives("tensor").launches * layout.tp
        launch_s = self.constant("launch_s")
        if self.setup.recipe.cuda_graphs:
            launch_s = np.minimum(launch_s, self.constants.get("training.graph_launch_s"))
        return ledger.launches * launch_s + peers * self.constant("pipeline_stall_s")

    def _part(self, ledger: Ledger) -> dict[str, Values]:
        times = ledger.kernels.by_category()
        cover_s = times["compute"] + times["memory"]
        tensor_s = ledger.collectives("tensor").seconds + ledger.collectives("context").seconds
        waits_s = exposed_s(tensor_s, cover_s, self.constant("tensor_overlap"))
        if experts := ledger.collectives("expert").rows:
            recipe = self.setup.recipe
            paired = recipe.expert_overlap or recipe.schedule == "dualpipe"
            overlap = self.constant("paired_expert_overlap" if paired else "expert_overlap")
            waits_s = waits_s + exposed_s(Ledger(experts).seconds, cover_s, overlap)
        return {
            "compute": times["compute"],
            "memory": times["memory"],
            "communication": waits_s,
            "issue": self._issue_s(ledger),
        }

    def micro_batch(self, stage: PipelineStage) -> Breakdown:
        """One micro-batch's forward and backward pass on a stage."""

        def of(name: str) -> Values:
            return stage.of({part: amounts[name] for part, amounts in self._parts.items()})

        times: Breakdown = {"compute": of("compute"), "memory": of("memory"), "communication": of("communication")}
        times["host"] = host_wait_s(of("issue"), total(times.values()), self.setup.cluster.accelerator, self.constants)
        return times


def _transfer_s(timer: _Timer, stage: PipelineStage, memory: Memory, micro_batch_s: Values) -> Values:
    """What the host link adds to a step. Activations, and the state that a micro-batch streams, hide behind it."""
    setup, accelerator = timer.setup, timer.setup.cluster.accelerator
    if not (setup.offload or setup.recipe.activation_offload or np.any(memory.paged_bytes)):
        return 0.0
    link = (accelerator.host_link_bytes_per_s or np.inf) * timer.constants.get("training.host_link_efficiency")
    each_bytes, once_bytes = traffic.offloaded_bytes(setup, timer.layout, stage) if setup.offload else (0.0, 0.0)
    each_s = (each_bytes + 2 * memory.offloaded_activation_bytes) / link
    # An update walks the pages in order, so once they do not all fit, each comes in while another goes out.
    spills = memory.peak_bytes + memory.paged_bytes > accelerator.memory_bytes
    waits_s = exposed_s(each_s, micro_batch_s, timer.constants.get("training.transfer_overlap"))
    return setup.micro_batches(timer.layout) * waits_s + (once_bytes + spills * memory.paged_bytes) / link


def _host_update_s(timer: _Timer, moved_bytes: Values) -> Values:
    """Each rank updates its share on the host, and a node's ranks share its memory's bandwidth."""
    cluster, get = timer.setup.cluster, timer.constants.get
    per_node = min(cluster.node.count, cluster.accelerators, _HOST_RANKS)
    shared = get("training.host_update_bytes_per_s") / per_node
    return moved_bytes / np.minimum(get("training.rank_update_bytes_per_s"), shared)


def _bubble_share(setup: Setup, layout: Layout) -> Values:
    """Over that of one-forward-one-backward. Both other schedules fill it with the weights' gradients.

    Qi et al. 2023 (ZB-H1), and DeepSeek-V3's report, table 2.
    """
    if setup.recipe.schedule == "1f1b":
        return 1.0
    trains = not setup.lora_rank
    forward_share = 1 / (2 + trains + setup.recomputed_share(layout))
    if setup.recipe.schedule == "zero-bubble":
        return 1 - 2 * trains * forward_share
    return np.maximum(layout.pp / 2 - 1, 0) / np.maximum(layout.pp - 1, 1) * (2 - (1 + 3 * trains) * forward_share)


def _between_replicas_s(timer: _Timer, ledger: Ledger, micro_batch_s: Values) -> tuple[Values, Values]:
    """Exposed traffic for each micro-batch, and once a step. Either hides behind one micro-batch at most."""
    accelerator, plain = timer.setup.cluster.accelerator, timer.layout.sharding == NO_SHARDING
    overlap = np.where(plain, timer.constant("replica_overlap"), timer.constant("data_overlap"))

    def exposed(part: Part) -> Values:
        rows = ledger.of_part(part)
        if accelerator.kind == "cpu":
            return cpu_exchange_s(rows, accelerator, timer.constants)
        data_s = exposed_s(rows.collectives("data").seconds, micro_batch_s, overlap)
        return data_s + exposed_s(
            rows.collectives("pipeline").seconds, micro_batch_s, timer.constant("pipeline_overlap")
        )

    return exposed("layers"), exposed("step")


def _passes(timer: _Timer, between: Ledger) -> tuple[Breakdown, Values]:
    """Every micro-batch through the pipeline, and one of them on the slowest stage."""
    setup, layout = timer.setup, timer.layout
    on_first, on_last = map(timer.micro_batch, end_stages(setup, layout))
    first_is_slowest = total(on_first.values()) >= total(on_last.values())
    slowest = {name: np.where(first_is_slowest, on_first[name], on_last[name]) for name in on_first}
    slowest_s = total(slowest.values())

    each_s, once_s = _between_replicas_s(timer, between, slowest_s)
    micro_batches = setup.micro_batches(layout)
    times: Breakdown = dict.fromkeys(CATEGORIES, 0.0) | {name: micro_batches * part for name, part in slowest.items()}

    # The slowest stage idles while one micro-batch crosses all the others; interleaving shortens each crossing.
    others_s = np.maximum(total(timer.micro_batch(whole_model(setup.model)).values()) - slowest_s, 0)
    crossing_s = (layout.pp > 1) * (others_s + (layout.pp - 1) * each_s) / layout.virtual_stages
    times["bubble"] = crossing_s * _bubble_share(setup, layout)
    straggling = timer.constants.get("training.rank_jitter") * largest_of(layout.accelerators)
    times["communication"] = times["communication"] + micro_batches * (each_s + straggling * slowest_s) + once_s
    return times, slowest_s


def predict_forward(setup: Setup, layout: Layout, constants: Constants) -> Breakdown:
    """The global batch through the model, with no gradients."""
    timer = _Timer(setup, layout, constants, forward(setup.run(layout), setup.work(layout)), learns=False)
    return _passes(timer, timer.price(traffic.forward_only(setup, layout, end_stages(setup, layout)[0])))[0]


def predict_step(setup: Setup, layout: Layout, constants: Constants) -> Step:
    operators = forward(setup.run(layout), setup.work(layout))
    timer, first = _Timer(setup, layout, constants, operators), end_stages(setup, layout)[0]
    between = timer.price([*traffic.data_parallel(setup, layout, first), *traffic.pipeline(setup, layout)])
    times, slowest_s = _passes(timer, between)
    times["host"] = times["host"] + timer.constant("step_overhead_s")

    update = traffic.update(setup, layout, first)
    if setup.offload:
        times["host"] = times["host"] + _host_update_s(timer, update[0].moved_bytes)
    else:
        for name, seconds in timer.price(update).by_category().items():
            times[name] = times[name] + seconds

    memory = peak_memory(setup, layout, constants, operators)
    times["transfer"] = _transfer_s(timer, first, memory, slowest_s)
    return Step(breakdown_s=times, memory=memory, fits=fits(setup, memory), ledger=timer.ledger, traffic=between)


def accelerator_power_w(setup: Setup, step: Step, constants: Constants) -> float | None:
    """The mean over a step, on the slowest stage."""
    accelerator, kernels = setup.cluster.accelerator, step.ledger.kernels
    working_s = step.breakdown_s["compute"] + step.breakdown_s["memory"]
    passes = working_s / kernels.seconds
    activity = Activity(
        seconds=step.step_s,
        waiting_s=step.step_s - working_s,
        flops=passes * kernels.flops,
        moved_bytes=passes * kernels.moved_bytes,
    )
    share = float(busy_draw(activity, setup.precision.arithmetic, accelerator, constants))
    return accelerator.tdp_w and accelerator.tdp_w * share


def model_flops(setup: Setup) -> Values:
    """The arithmetic that a step needs: products and attention, forward and backward, with nothing recomputed."""
    whole = whole_model(setup.model).shares
    flops: Values = 0.0
    for kernel in forward(setup.run(Layout()), setup.work(Layout())):
        if isinstance(kernel, Kernel) and kernel.kind != "vector":
            passes = 2 if kernel.weights == "frozen" else 3
            flops = flops + passes * whole[kernel.part] * kernel.repeat * kernel.flops
    return flops * setup.global_batch
