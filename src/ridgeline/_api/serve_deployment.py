"""What `ridgeline.serve` adds to its answer about a config, a recording, an autoscaler and the files it wrote."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ridgeline._api.serve_config import ServingQuestion
from ridgeline._base.errors import InputError
from ridgeline._base.outputs import write_folder
from ridgeline._report.render.document import Document, Section
from ridgeline._serving.launch.engines import COMMANDS
from ridgeline._serving.launch.server import pool_servers
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._spec.config_facts import ConfigSetting, UnpricedKey

if TYPE_CHECKING:
    from ridgeline._serving.configs.faults import ConfigFault
    from ridgeline._serving.configs.like import SlowerThanPredicted
    from ridgeline._serving.sizing.autoscaling import Autoscaling


@dataclass(frozen=True, kw_only=True)
class ServiceConfigRead:
    """Every flag of the files is behind a setting or a fault, or in one of `unpriced` and `harmless`."""

    tool: str
    release: str | None  # whose flags and defaults were used
    files: list[str]
    read: list[ConfigSetting]
    assumed: list[ConfigSetting]  # the engine's defaults, and what the files only imply
    overridden: list[ConfigSetting]  # by a flag
    unpriced: list[UnpricedKey]
    faults: "list[ConfigFault]"
    harmless: list[str]
    unset_variables: list[str]  # of a script, whose defaults were taken
    model_matched_by_name: bool
    slower_when_recorded: "list[SlowerThanPredicted]"  # under the load of `like`


@dataclass(frozen=True)
class WrittenDeployment:
    files: list[Path]
    missing: list[str]  # until these are seen to, the fleet does not start
    replicas_behind_service: int | None  # that meet the targets behind a Service alone, which picks pods at random


@dataclass
class Deployment:
    config: ServiceConfigRead | None = None
    autoscaling: "Autoscaling | None" = None
    written: WrittenDeployment | None = None
    alerts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    before: list[Section] = field(default_factory=list)  # the answer's own sections
    after: list[Section] = field(default_factory=list)  # its first
    lead: str = ""  # before the verdict
    launched: bool = False  # the user has a launch command, or was written one

    def around(self, describe: Callable[..., Document]) -> Callable[[], Document]:
        return partial(self._document, describe)

    def _document(self, describe: Callable[..., Document]) -> Document:
        document = describe(launched=self.launched)
        leading = [each for each in document.sections if each.shown == "always"]
        rest = [each for each in document.sections if each.shown != "always"]
        sections = [*self.before, *leading, *self.after, *rest]
        return replace(document, verdict=self.lead + document.verdict, sections=sections)


def _slower_when_recorded(question: ServingQuestion, sizing: Sizing) -> "list[SlowerThanPredicted]":
    """Only where neither the load nor the file's fleet was changed by a flag."""
    like, config, taken = question.like, question.config, set(question.from_like)
    same_load = {"input_tokens", "output_tokens"} <= taken and taken & {"rate", "concurrency"}
    if not (like and config and same_load) or config.overridden or len(sizing.options) != 1:
        return []
    from ridgeline._serving.configs.like import slower_than_predicted

    return slower_than_predicted(like, sizing.options[0].ttft_range_s, sizing.options[0].tpot_range_s)


def _add_config(deployment: Deployment, question: ServingQuestion, sizing: Sizing, *, full: bool) -> None:
    from ridgeline._report.deploy.config import config_alerts, config_section, config_warnings, verdict_lead
    from ridgeline._report.deploy.like import slower_alert
    from ridgeline._serving.configs.faults import config_faults, gravest

    assert question.config
    config, settings = question.config, question.config.settings.values()
    faults = [fault for option in sizing.options[:1] for fault in config_faults(config, option.fleet, sizing.load)]
    deployment.config = ServiceConfigRead(
        tool=config.engine,
        release=config.release,
        files=config.files,
        read=[setting for setting in settings if setting.origin == "file"],
        assumed=[setting for setting in settings if setting.origin != "file"],
        overridden=config.overridden,
        unpriced=config.unpriced,
        faults=faults,
        harmless=config.harmless,
        unset_variables=config.unset_variables,
        model_matched_by_name=config.named.by_name,
        slower_when_recorded=(slower := _slower_when_recorded(question, sizing)),
    )
    rewritten = bool(question.flags.write) and sizing.meets_targets
    if (fault := gravest(faults, sizing.job.percentile)) and not rewritten:
        deployment.lead = verdict_lead(fault)
    deployment.alerts += [slower_alert(slower)] if slower else []
    deployment.alerts += config_alerts(config, faults, rewritten=rewritten)
    deployment.warnings += config_warnings(config, rewritten=rewritten)
    deployment.before.append(config_section(config, full=full))


def _add_recording(deployment: Deployment, question: ServingQuestion) -> None:
    from ridgeline._report.deploy.like import like_alerts, like_section

    assert question.like
    replicas = question.jobs[0].replicas if question.config else None
    deployment.alerts += like_alerts(question.like, question.from_like, replicas)
    deployment.warnings += question.like.notes
    deployment.before.append(like_section(question.like, question.from_like))


def _add_autoscaling(deployment: Deployment, question: ServingQuestion, sizing: Sizing) -> None:
    from ridgeline._report.deploy.autoscaling import autoscaling_section
    from ridgeline._serving.sizing.autoscaling import autoscaling

    deployment.autoscaling = autoscaling(sizing, sizing.options[0], question.flags.cold_start)
    if deployment.autoscaling:
        deployment.after.append(autoscaling_section(deployment.autoscaling, sizing, sizing.options[0]))


def _write(deployment: Deployment, question: ServingQuestion, sizing: Sizing, folder: Path) -> None:
    from ridgeline._report.deploy.written import service_alert, written_section
    from ridgeline._serving.launch.folder import launch_folder
    from ridgeline._serving.sizing.autoscaling import replicas_behind_service

    fleet, load = sizing.options[0].fleet, sizing.load
    pools = pool_servers(sizing.job, fleet, load, question.config.longest_tokens if question.config else 0)
    if not pools or fleet.replica.engine not in COMMANDS:
        what = f"{fleet.replica.engine} has none" if pools else f"{sizing.model.name} needs another kind of server"
        raise InputError(f"writes the server of vllm, sglang, trtllm or llamacpp, and {what}.", "write")
    rule = deployment.autoscaling.rule if deployment.autoscaling else None
    launch = launch_folder(sizing.job, pools, fleet.router, rule)
    inputs = [*(question.config.files if question.config else ()), question.flags.like]
    deployment.warnings += write_folder(folder, launch.files, "a serving launch file", "write", inputs)
    needed = replicas_behind_service(sizing, fleet)
    deployment.written = WrittenDeployment([folder / name for name in launch.files], launch.missing, needed)
    deployment.alerts += [service_alert(fleet.router, needed)] if needed != fleet.replicas else []
    deployment.after.insert(0, written_section(folder, launch))


def deployment_of(question: ServingQuestion, sizing: Sizing, *, full: bool) -> Deployment:
    folder = question.flags.write
    deployment = Deployment(launched=bool(question.config or folder))
    if question.config:
        _add_config(deployment, question, sizing, full=full)
    if question.like:
        _add_recording(deployment, question)
    if sizing.meets_targets and (folder or sizing.job.daily_peak):
        _add_autoscaling(deployment, question, sizing)
    if folder and sizing.meets_targets:
        _write(deployment, question, sizing, folder)
    elif folder:
        deployment.alerts.append(f"Nothing is written to {folder}, since no fleet meets the targets.")
    return deployment
