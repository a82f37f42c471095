"""The launch of a training job."""

from collections.abc import Sequence
from pathlib import Path

from ridgeline._base import show
from ridgeline._report.render.document import Block, Bullets, Code, Paragraph, Section
from ridgeline._training.launch import training_launch
from ridgeline._training.launch.job import Launch
from ridgeline._training.search import Estimate
from ridgeline._training.setup import Setup
from ridgeline._training.stacks import stacks


def no_launch_text(setup: Setup) -> str:
    if setup.model.kind == "diffusion":
        return "Ridgeline writes no launch for a diffusion model."
    known = [name for name, stack in stacks().items() if stack.launcher and name != "generic"]
    return f"Ridgeline writes no launch for {setup.stack.name}, only for {show.listing(known)}."


def _needs(launch: Launch) -> str:
    named = [f"{name} to {what}" for name, what in launch.inputs.items()]
    return f" Set {show.listing(named)}." if named else ""


def launch_section(estimate: Estimate) -> Section:
    if not (launch := training_launch(estimate.setup, estimate.layout, estimate.steps)):
        return Section("The launch", [Paragraph(no_launch_text(estimate.setup))], "in-full")
    blocks: list[Block] = [Paragraph(f"It is for {launch.release}.{_needs(launch)}")]
    for file in launch.files:
        if file.fixed:
            blocks.append(Paragraph(f"`ridgeline train --write` writes {file.usage}."))
        else:
            blocks += [Paragraph(f"{file.usage}:"), Code(file.text)]
    blocks += [Paragraph(f"{launch.usage}:"), Code(launch.command)]
    return Section("The launch", [*blocks, Bullets(launch.notes)] if launch.notes else blocks, "in-full")


def launch_fact(launch: Launch, written: Sequence[Path]) -> str:
    caveats = f", with {show.plural(len(launch.notes), 'note')}" if launch.notes else ""
    if not written:
        return f"--write DIR writes it, for {launch.release}{caveats}"
    names = show.listing(path.name for path in written)
    inputs = f". Set {show.listing(launch.inputs)}" if launch.inputs else ""
    return f"wrote {names} in {written[0].parent}, for {launch.release}{caveats}{inputs}"
