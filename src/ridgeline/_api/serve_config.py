"""The parts of `ridgeline.serve` that read a running service, and that write a deployment."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ridgeline._base.errors import InputError
from ridgeline._base.options import check, with_key
from ridgeline._base.outputs import check_folder
from ridgeline._spec import shared_options as shared
from ridgeline._spec.catalog import find_nodes
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.models import load_model
from ridgeline._spec.serve import DeployFlags
from ridgeline._spec.serving_job import ServingJob

if TYPE_CHECKING:
    from ridgeline._serving.configs import ServiceConfig
    from ridgeline._serving.configs.like import RecordedLoad

Names = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class ServingQuestion:
    jobs: list[ServingJob]
    models: list[Model]
    nodes: list[Node]
    flags: DeployFlags
    config: "ServiceConfig | None" = None
    like: "RecordedLoad | None" = None
    from_like: tuple[str, ...] = ()  # the options that the recording gave

    @contextmanager
    def naming_keys(self) -> Iterator[None]:
        """An error about an option that the config set names its key."""
        try:
            yield
        except InputError as error:
            raise (self.config.placed(error) if self.config else error) from None


def _model_names(model: Names | None) -> list[str]:
    if isinstance(model, str) and "," in model and not Path(model[:250]).exists():
        model = [name.strip() for name in model.split(",") if name.strip()]
    names = [str(model)] if isinstance(model, str | Path) else [str(name) for name in model or ()]
    if model is not None and not names:
        raise InputError("names no model. Write a name such as llama-3.1-70b.", "model")
    return list(dict.fromkeys(names))


def _in_base_units(given: Mapping[str, object]) -> dict[str, object]:
    """Each is checked alone, since the files have yet to give the rest."""
    blank = ServingJob.of({})
    return {name: getattr(with_key(blank, name, value), name) for name, value in given.items()}


def _of_config(flags: DeployFlags, given: dict[str, object], like: "RecordedLoad | None") -> ServingQuestion:
    from ridgeline._serving.configs import read_config

    typed = {name: value for name, value in given.items() if name != "on"}
    newest = {"engine_version": None} if flags.write else {}  # what is written is priced, whatever the old image was
    config = read_config(flags.config or (), given | _in_base_units(typed) | newest).assuming(
        "on", shared.DEFAULT_ACCELERATOR
    )
    if like and like.servers:
        config = config.with_recorded_servers(like.servers)
    recorded = like.values(config.values) if like else {}
    try:
        nodes = find_nodes(config.hardware)
        config = config.with_engine_limits(nodes[0])
        values = {name: value for name, value in config.values.items() if name != "on"}
        job = check(ServingJob, {"model": config.named.model.name} | recorded | values | typed)
    except InputError as error:
        raise config.placed(error) from None
    return ServingQuestion([job], [config.named.model], nodes, flags, config, like, tuple(recorded))


def _of_recording(
    flags: DeployFlags, given: dict[str, object], names: list[str], nodes: list[Node], like: "RecordedLoad"
) -> ServingQuestion:
    from ridgeline._serving.configs.naming import recorded_model

    recorded = like.values(given)
    if like.engine and "engine" not in given:
        recorded["engine"] = like.engine
    models = [load_model(name) for name in names] or [recorded_model(like.model, like.file)]
    jobs = [check(ServingJob, recorded | given | {"model": name}) for name in names or [models[0].name]]
    return ServingQuestion(jobs, models, nodes, flags, like=like, from_like=(*recorded, *([] if names else ["model"])))


def serving_question(model: Names | None, on: Names | None, arguments: Mapping[str, object]) -> ServingQuestion:
    """From the arguments of `serve`. A flag overrides a config, and both override a recording."""
    flags = check(DeployFlags, {name: arguments[name] for name in DeployFlags.options})
    if flags.write:
        check_folder(flags.write, "write")
        if arguments["engine_version"]:
            raise InputError("cannot go with write, whose files are for the newest release.", "engine_version")
    names, hardware = _model_names(model), shared.DEFAULT_ACCELERATOR if on is None else on
    given = {name: value for name, value in arguments.items() if name in ServingJob.options and name != "model"}
    if not flags.config and not flags.like:
        if not names:
            raise InputError("is required, unless a config or a recording names it.", "model")
        jobs = [check(ServingJob, given | {"model": name}) for name in names]
        models = [load_model(job.model) for job in jobs]
        return ServingQuestion(jobs, models, find_nodes(hardware), flags)
    given = {name: value for name, value in given.items() if value not in (None, (), [])}
    like = None
    if flags.like:
        from ridgeline._serving.configs.like import recorded_load

        if "requests" in given:
            raise InputError("cannot go with a request log, which has its own lengths and times.", "like")
        like = recorded_load(flags.like)
    if like and not flags.config:
        return _of_recording(flags, given, names, find_nodes(hardware), like)
    if len(names) > 1:
        raise InputError("names several, and a config describes one fleet. Name one, or none.", "model")
    given |= {} if on is None else {"on": on}
    return _of_config(flags, given | dict(zip(["model"], names, strict=False)), like)
