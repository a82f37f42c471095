"""The files of a deployment, and what is left to do."""

import shlex
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.shell import command
from ridgeline._report.render.document import Block, Bullets, Code, Paragraph, Section
from ridgeline._serving.launch.folder import LaunchFolder


def service_alert(router: str, replicas: int | None) -> str:
    then = f"it takes {replicas} replicas" if replicas else "twice the replicas fall short"
    return f"Put a {router} router in front of the pods: a Service alone picks them at random, and then {then}."


def written_section(folder: Path, launch: LaunchFolder) -> Section:
    scripts = [name for name in launch.files if name.endswith(".sh")]
    manifests = [name for name in launch.files if name.endswith(".yaml")]
    said = f"{show.listing(scripts)} {'start' if scripts[1:] else 'starts'} one replica."
    if manifests and "autoscaler.yaml" not in manifests:
        said += " There is no autoscaler for this engine or load."
    blocks: list[Block] = [Paragraph(f"{said} For the fleet:" if manifests else said)]
    if manifests:
        blocks.append(Code(command(["kubectl apply", *(shlex.join(["-f", str(folder / n)]) for n in manifests)], {})))
    blocks += [Paragraph("First:"), Bullets(launch.missing)] if launch.missing else []
    return Section(f"Written to {folder}", blocks)
