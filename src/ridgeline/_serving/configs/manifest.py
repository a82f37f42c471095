"""The engines in Kubernetes manifests and Compose files.

Any mapping with an image or a command counts as a container, so that custom resources are read as Deployments are.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject
from ridgeline._base.script_words import UNKNOWN
from ridgeline._serving.configs.call import EngineCall, Placement, calls_in_words, calls_of_container
from ridgeline._serving.configs.variables import Environment, file_variables, split_words, substituted
from ridgeline._serving.launch.kubernetes import ANNOTATION, GPU_RESOURCES
from ridgeline._spec.config_facts import ConfigKey

_NOT_SERVERS = ("initContainers", "status", "metadata", "lifecycle", "healthcheck", "data")
_HARDWARE_LABEL = re.compile(
    r"(gpu[./_-]?(product(-name)?|name|model|type|class)|accelerator(-type)?|gpu\.nvidia\.com/(model|class))$"
)
_INSTANCE_LABEL = re.compile(r"kubernetes\.io/instance-type$")
_PART_RESOURCE = re.compile(r"nvidia\.com/(mig-|gpu\.shared)")
_COMPOSE_KEYS = ("image", "entrypoint", "command", "environment", "env_file", "scale", "deploy", "gpus")
_PLAIN_KUSTOMIZATION = {"apiVersion", "kind", "metadata", "resources", "namespace", "labels", "commonLabels"}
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


def refuse_overlay(resource: JsonObject, file: Path) -> None:
    """Read without its patches, the manifests beside it would be another fleet."""
    is_one = resource.get("kind") == "Kustomization" or file.stem == "kustomization"
    if is_one and (changes := sorted(map(str, resource.keys() - _PLAIN_KUSTOMIZATION))):
        raise InputError(f"{file}: has {changes[0]}. Give what `kubectl kustomize` prints.", "config")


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
        """What an autoscaler may give a workload."""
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
            replicas=(most := self.most_replicas(name, file)),
            most_replicas=most,
            behind_service=bool(self.all("Service")),
            priced_with={
                key.removeprefix(ANNOTATION): ConfigKey(str(file), key, value)
                for key, value in notes
                if key.startswith(ANNOTATION)
            },
            texts={key: str(text) for data in self.maps.values() for key, text in data.items()},
        )
        if "kind" in resource or "services" not in resource:
            yield from self.inside(resource, place)
            return
        for key, service in _mapping(resource["services"]).items():
            calls, keys = self.compose_service(_mapping(service), replace(place, name=key)), _mapping(service).keys()
            if not calls and keys & set(_COMPOSE_KEYS) and not keys & {"image", "build"}:
                cause = "changes a service that is defined elsewhere. Give what `docker compose config` prints."
                raise InputError(f"{file}: {key} {cause}", "config")
            yield from calls

    def compose_service(self, service: JsonObject, place: Placement) -> list[EngineCall]:
        """Compose fills in variables from `.env`, and never from the service's own environment."""
        outer = Environment(place.file, file_variables(".env", place.file))
        service = _mapping(_interpolated({key: service[key] for key in _COMPOSE_KEYS if key in service}, outer))
        variables: JsonObject = {}
        for source in _items(service.get("env_file")) or [service.get("env_file", "")]:
            variables |= file_variables(str(_at(source, "path") or source), place.file)
        stated = service.get("environment")
        variables |= _mapping(stated)
        for name, equals, value in (str(each).partition("=") for each in _items(stated)):
            variables[name] = value if equals else outer.values.get(name)
        for key, count in (("scale", service.get("scale")), ("deploy.replicas", _at(service, "deploy", "replicas"))):
            place = place if count is None else replace(place, replicas=ConfigKey(str(place.file), key, count))
        place = replace(
            place,
            image=str(service.get("image") or ""),
            variables={name: str(value) for name, value in variables.items() if value is not None},
            unset_variables=outer.defaulted,
            accelerators=_reserved(service, place),
        )
        entry, command = (_words(service.get(key), place) for key in ("entrypoint", "command"))
        return calls_in_words([*entry, *command], place) if entry else calls_of_container(command, place)

    def inside(self, value: object, place: Placement) -> Iterator[EngineCall]:
        for item in _items(value):
            yield from self.inside(item, place)
        node, file = _mapping(value), str(place.file)
        for key in ("minReplicas", "maxReplicas", "replicas"):
            place = place if node.get(key) is None else replace(place, replicas=ConfigKey(file, key, node[key]))
        for volume in _items(node.get("volumes")):  # two ConfigMaps may have files of one name
            data = self.maps.get(str(_at(volume, "configMap", "name")), {})
            place = replace(place, texts={**place.texts, **{key: str(text) for key, text in data.items()}})
        for naming in (_INSTANCE_LABEL, _HARDWARE_LABEL):  # the later wins
            for label, wanted in _node_labels(node):
                place = replace(place, hardware=ConfigKey(file, label, wanted)) if naming.search(label) else place
        if "workerTemplate" in node and type(node.get("size")) is int:
            place = replace(place, hosts=node["size"])
        if node.keys() & {"command", "args", "env"} and (calls := self.container(node, place)):
            yield from calls
            return
        skipped = (*_NOT_SERVERS, *(["workerTemplate"] if "leaderTemplate" in node else []))
        for key, member in node.items():
            if key not in skipped and not key.endswith("Probe"):
                is_part = re.search("(?i)prefill|decode", key)  # of a custom resource
                yield from self.inside(member, replace(place, name=key) if is_part else place)

    def variables(self, container: JsonObject, place: Placement) -> dict[str, str]:
        """As the first host of a replica has them."""
        values: JsonObject = {"LWS_GROUP_SIZE": place.hosts, "LWS_WORKER_INDEX": 0}
        for source in _items(container.get("envFrom")):
            values |= self.maps.get(str(_at(source, "configMapRef", "name")), {})
        for entry in _items(container.get("env")):
            mapped = _mapping(_at(entry, "valueFrom", "configMapKeyRef"))
            stored = self.maps.get(str(mapped.get("name")), {}).get(str(mapped.get("key")))
            stated = _at(entry, "value")
            values[str(_at(entry, "name"))] = stored if stated is None else _expanded(str(stated), values, place)
        return {name: str(value) for name, value in values.items() if value is not None}

    def container(self, container: JsonObject, place: Placement) -> list[EngineCall]:
        variables, image = self.variables(container, place), str(container.get("image") or "")
        limits = _mapping(_at(container, "resources", "requests")) | _mapping(_at(container, "resources", "limits"))
        gpus = (ConfigKey(str(place.file), key, limits[key]) for key in GPU_RESOURCES.values() if key in limits)
        parts = (ConfigKey(str(place.file), key, count) for key, count in limits.items() if _PART_RESOURCE.match(key))
        place = replace(place, accelerators=next(gpus, None), part=next(parts, None))
        place = replace(place, image=image, variables=variables)
        command, args = (_words(container.get(key), place) for key in ("command", "args"))
        words = [_expanded(word, variables, place) for word in (*command, *args)]
        return calls_in_words(words, place) if command else calls_of_container(words, place)


def _interpolated(value: object, outer: Environment) -> object:
    if isinstance(value, dict):
        return {key: _interpolated(member, outer) for key, member in value.items()}
    if isinstance(value, list):
        return [_interpolated(member, outer) for member in value]
    return outer.expanded(value) if isinstance(value, str) else value


def _reserved(service: JsonObject, place: Placement) -> ConfigKey | None:
    """The accelerators of a Compose service."""
    for device in _items(service.get("gpus") or _at(service, "deploy", "resources", "reservations", "devices")):
        if count := _at(device, "count") or len(_items(_at(device, "device_ids"))):
            return ConfigKey(str(place.file), "reserved devices", count)
    return None


def _words(value: object, place: Placement) -> list[str]:
    return split_words(value, place.file) if isinstance(value, str) else [str(word) for word in _items(value)]


def _expanded(word: str, variables: Mapping[str, object], place: Placement) -> str:
    """As Kubernetes does it."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return "$"
        return UNKNOWN + match[0] if variables.get(match[1]) is None else str(variables[match[1]])

    return substituted(word, _REFERENCE, value, place.file)


def calls_in_manifests(resources: Sequence[tuple[Path, JsonObject]]) -> list[EngineCall]:
    walk = _ManifestWalk(resources)
    return [call for file, resource in resources for call in walk.resource(file, resource)]


def described(resources: Sequence[JsonObject]) -> list[str]:
    """The kind and name of each, for an error."""
    return [
        f"{each.get('kind', 'Compose services')} {_at(each, 'metadata', 'name') or ''}".strip() for each in resources
    ]
