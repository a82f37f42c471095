"""How far to trust a step time: its 80% range, and the ways in which a question lies outside the measured runs."""

from functools import partial

from ridgeline._base import show
from ridgeline._base.arrays import Values
from ridgeline._base.errors import suggest
from ridgeline._cost.calibration import own_runs_cover
from ridgeline._cost.constants import Constants
from ridgeline._cost.kernels import native_format
from ridgeline._cost.ranges import range_factor
from ridgeline._cost.traits import trait_words
from ridgeline._spec.model import Attention, Recurrent
from ridgeline._training.setup import Setup
from ridgeline._training.stacks import stacks
from ridgeline._training.step import Step


def features(setup: Setup) -> list[str]:
    layers = setup.model.sublayers
    novel = any(isinstance(layer, Recurrent) or (isinstance(layer, Attention) and layer.top_k) for layer in layers)
    recipe = setup.recipe
    uses = {
        "novel-layers": novel,
        "diffusion": setup.model.kind == "diffusion",
        "lora": setup.lora_rank,
        "offload": setup.offload,
        "preference-pairs": recipe.objective != "sft",
        "muon": recipe.optimizer == "muon",
        f"schedule-{recipe.schedule}": recipe.schedule != "1f1b",
    }
    return [name for name, used in uses.items() if used]


def traits(setup: Setup) -> list[str]:
    """What a user's own runs must have had, to vouch for this job."""
    return [setup.cluster.accelerator.key, setup.stack.name, *features(setup)]


def unvalidated(setup: Setup, constants: Constants) -> list[str]:
    """The job's hardware and features that no measured run has. Each widens the range."""
    accelerator = setup.cluster.accelerator
    # GPUs of one family share their kernels. Other parts change too much from one generation to the next.
    profile = accelerator.family if accelerator.kind == "gpu" else accelerator.key
    known = {setup.stack.name, accelerator.key} if constants.get("training.runs", profile) else {setup.stack.name}
    known |= {name for name in features(setup) if constants.get("training.runs", name)}
    return [name for name in traits(setup) if name not in known and not own_runs_cover(constants, "training", name)]


def caveats(setup: Setup, constants: Constants) -> list[str]:
    accelerator, stack, model = setup.cluster.accelerator, setup.stack.name, setup.model
    missing, found = unvalidated(setup, constants), []
    gaps = [trait_words(key) for key in missing if key != "diffusion"]
    if not constants.get("training.runs", stack) and not own_runs_cover(constants, "training", stack):
        gaps += [] if "diffusion" in missing else [f"the {stack} stack"]
        if stack not in stacks():
            found.append(f"The stack {stack!r} is unknown, and gets the generic profile. {suggest(stack, stacks())}")
    if "diffusion" in missing:  # the few that there are, `validate` scores and nothing is fitted on
        found.append(
            "Only nine measured runs train a diffusion model, in NeMo and MaxDiffusion, so the range is wider. Latents "
            "and prompts are taken as encoded beforehand."
        )
    if gaps:
        found.append(
            f"None of the measured training runs has {show.listing(gaps, 'or')}, so the range is wider. "
            "`ridgeline calibrate` narrows it from a few runs of your own."
        )
    if model.experts and setup.recipe.expert_routing == "balanced":
        found.append("Tokens are taken to be balanced over the experts. Real routing ran 9% to 24% slower.")
    wanted = setup.precision.arithmetic
    if (native := native_format(accelerator, wanted)) != wanted:
        found.append(f"{accelerator.key} has no {wanted} arithmetic, so this is priced at its {native} rate.")
    if model.max_context and setup.seq_len > model.max_context:
        found.append(f"The sequences are longer than the {model.max_context:,} positions that {model.name} declares.")
    return found


def waiting_share(step: Step) -> Values:
    """Communication, bubbles and host time are predicted less well than kernels."""
    return 1 - (step.breakdown_s["compute"] + step.breakdown_s["memory"]) / step.step_s


def step_range_s(setup: Setup, step: Step, constants: Constants) -> tuple[Values, Values]:
    """A cluster's faults show in the time spent waiting, and only ever slow a step."""
    factor = partial(
        range_factor,
        "step_s",
        "known" if constants.get("training.runs", setup.stack.name) else None,
        constants,
        accelerators=setup.cluster.accelerators,
        traits=traits(setup),
        unvalidated=len(unvalidated(setup, constants)),
    )
    waiting_width = constants.get("ranges.waiting", setup.stack.name) * waiting_share(step) ** 2
    return step.step_s / factor(), step.step_s * factor(waiting_width=waiting_width)


def memory_range_factor(setup: Setup, constants: Constants) -> float:
    """Four times in five, the real peak should lie between the predicted one divided and multiplied by this."""
    count = setup.cluster.accelerators
    return float(range_factor("peak_memory_gib", None, constants, accelerators=count, traits=traits(setup)))
