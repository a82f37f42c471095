"""The engines in Kubernetes manifests and Compose files.

Any mapping with an image or a command counts as a container, so that custom resources are read as Deployments are.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject
from ridgeline._base.script_words import UNKNOWN
from ridgeline._serving.configs.call import EngineCall, Placement, calls_in_words, calls_of_container
from ridgeline._serving.launch.kubernetes import ANNOTATION, GPU_RESOURCES
from ridgeline._spec.config_facts import ConfigKey

_NOT_SERVERS = ("initContainers", "status", "metadata", "lifecycle", "healthcheck", "data")
_HARDWARE_LABEL = re.compile(
    r"(gpu[./_-]?(product(-name)?|name|model|type|class)|accelerator(-type)?|gpu\.nvidia\.com/(model|class))$"
)
_INSTANCE_LABEL = re.compile(r"kubernetes\.io/instance-type$")
_PART_RESOURCE = re.compile(r"nvidia\.com/(mig-|gpu\.shared)")
_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")


def _at(value: object, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _mapping(value: object) -> JsonObject:
    return {str(key): member for key, member in value.items()} if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def resources_in(documents: Sequence[object]) -> list[JsonObject]:
    """With those of a List, as `kubectl get -o yaml` prints several."""
    listed = (item for each in documents for item in _items(_at(each, "items")) or _items(each) or [each])
    return [item for item in listed if isinstance(item, dict)]


def is_manifest(resources: Sequence[JsonObject]) -> bool:
    return any(each.keys() & {"kind", "services", "containers", "spec"} for each in resources)


def _node_labels(pod: JsonObject) -> Iterator[tuple[str, object]]:
    yield from _mapping(pod.get("nodeSelector")).items()
    required = _at(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    for term in _items(_at(required, "nodeSelectorTerms")):
        for rule in (each for each in _items(_at(term, "matchExpressions")) if _at(each, "operator") == "In"):
            yield str(rule.get("key")), ",".join(map(str, _items(rule.get("values"))))


class _ManifestWalk:
    def __init__(self, resources: Sequence[tuple[Path, JsonObject]]) -> None:
        self.of_kind: dict[str, list[JsonObject]] = {}
        for _, resource in resources:
            self.of_kind.setdefault(str(resource.get("kind")), []).append(resource)
        self.maps = {str(_at(each, "metadata", "name")): _mapping(each.get("data")) for each in self.all("ConfigMap")}

    def all(self, kind: str) -> list[JsonObject]:
        return self.of_kind.get(kind, [])

    def most_replicas(self, name: str, file: Path) -> ConfigKey | None:
        """What an autoscaler may give a workload that states no count."""
        for kind, key in (("HorizontalPodAutoscaler", "maxReplicas"), ("ScaledObject", "maxReplicaCount")):
            for scaler in self.all(kind):
                if _at(scaler, "spec", "scaleTargetRef", "name") == name and (most := _at(scaler, "spec", key)):
                    return ConfigKey(str(file), key, most)
        return None

    def resource(self, file: Path, resource: JsonObject) -> Iterator[EngineCall]:
        name = str(_at(resource, "metadata", "name") or "")
        notes = _mapping(_at(resource, "metadata", "annotations")).items()
        place = Placement(
            file=file,
            name=name,
            replicas=self.most_replicas(name, file),
            behind_service=bool(self.all("Service")),
            priced_with={
                key.removeprefix(ANNOTATION): ConfigKey(str(file), key, value)
                for key, value in notes
                if key.startswith(ANNOTATION)
            },
            texts={key: str(text) for data in self.maps.values() for key, text in data.items()},
        )
        return self.inside(resource, place)

    def inside(self, value: object, place: Placement) -> Iterator[EngineCall]:
        for item in _items(value):
            yield from self.inside(item, place)
        node, file = _mapping(value), str(place.file)
        counts = {"replicas": node.get("replicas"), "deploy.replicas": _at(node, "deploy", "replicas")}
        for key, count in ({key: node.get(key) for key in ("minReplicas", "maxReplicas")} | counts).items():
            place = replace(place, replicas=ConfigKey(file, key, count)) if count is not None else place
        for naming in (_INSTANCE_LABEL, _HARDWARE_LABEL):  # the later wins
            for label, wanted in _node_labels(node):
                place = replace(place, hardware=ConfigKey(file, label, wanted)) if naming.search(label) else place
        if "workerTemplate" in node and type(node.get("size")) is int:
            place = replace(place, hosts=node["size"])
        if node.keys() & {"command", "args", "entrypoint"} and (calls := self.container(node, place)):
            yield from calls
            return
        skipped = (*_NOT_SERVERS, *(["workerTemplate"] if "leaderTemplate" in node else []))
        for key, member in node.items():
            if key not in skipped and not key.endswith("Probe"):
                is_part = re.search("(?i)prefill|decode", key)  # a Compose service, or a part of a custom resource
                yield from self.inside(member, replace(place, name=key) if is_part else place)

    def variables(self, container: JsonObject, place: Placement) -> dict[str, str]:
        """As the first host of a replica has them."""
        values: JsonObject = {"LWS_GROUP_SIZE": place.hosts, "LWS_WORKER_INDEX": 0}
        for source in _items(container.get("envFrom")):
            values |= self.maps.get(str(_at(source, "configMapRef", "name")), {})
        for entry in _items(container.get("env")):
            mapped = _mapping(_at(entry, "valueFrom", "configMapKeyRef"))
            stored = self.maps.get(str(mapped.get("name")), {}).get(str(mapped.get("key")))
            values[str(_at(entry, "name"))] = _mapping(entry).get("value", stored)
        composed = container.get("environment")
        values |= _mapping(composed) | dict(str(each).partition("=")[::2] for each in _items(composed))
        return {name: str(value) for name, value in values.items() if value is not None}

    def container(self, container: JsonObject, place: Placement) -> list[EngineCall]:
        variables, image = self.variables(container, place), str(container.get("image") or "")
        limits = _mapping(_at(container, "resources", "requests")) | _mapping(_at(container, "resources", "limits"))
        gpus = (ConfigKey(str(place.file), key, limits[key]) for key in GPU_RESOURCES.values() if key in limits)
        parts = (ConfigKey(str(place.file), key, count) for key, count in limits.items() if _PART_RESOURCE.match(key))
        place = replace(place, accelerators=next(gpus, _reserved(container, place)), part=next(parts, None))
        place = replace(place, image=image, variables=variables)
        entry, command, args = (_words(container.get(key), place) for key in ("entrypoint", "command", "args"))
        words = [_expanded(word, variables) for word in (*entry, *command, *args)]
        if entry or (command and "name" in container):  # in Compose, a command follows the image's entry point
            return calls_in_words(words, place)
        return calls_of_container(image, words, place)


def _reserved(service: JsonObject, place: Placement) -> ConfigKey | None:
    """The accelerators of a Compose service."""
    for device in _items(_at(service, "deploy", "resources", "reservations", "devices")):
        if count := _at(device, "count") or len(_items(_at(device, "device_ids"))):
            return ConfigKey(str(place.file), "reserved devices", count)
    return None


def _words(value: object, place: Placement) -> list[str]:
    if not isinstance(value, str):
        return [str(word) for word in _items(value)]
    try:
        return shlex.split(value)
    except ValueError as error:
        raise InputError(f"{place.file}: a container's command cannot be split into words: {error}.") from None


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    """As Kubernetes does it. Outside a script, Compose's ${NAME:-default} is its default."""

    def value(match: re.Match[str]) -> str:
        return "$" if match[1] is None else variables.get(match[1], UNKNOWN + match[0])

    if whole := re.fullmatch(r"(--[\w-]+=)?\$\{(\w+)(?::?-([^}]*))?\}", word):
        return (whole[1] or "") + variables.get(whole[2], whole[3] or f"{UNKNOWN}${whole[2]}")
    return _REFERENCE.sub(value, word)


def calls_in_manifests(resources: Sequence[tuple[Path, JsonObject]]) -> list[EngineCall]:
    walk = _ManifestWalk(resources)
    return [call for file, resource in resources for call in walk.resource(file, resource)]


def described(resources: Sequence[JsonObject]) -> list[str]:
    """The kind and name of each, for an error."""
    return [f"{each.get('kind', 'file')} {_at(each, 'metadata', 'name') or ''}".strip() for each in resources]
