"""What the rows of SkyPilot's `vms.csv` mean. Its names differ from the catalog's, and no column names the cloud."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ridgeline._spec import catalog_entries
from ridgeline._spec.price_list import catalog_prices

HEADINGS = {"accelerator": "acceleratorname", "instance": "instancetype"}  # by which such a file is known
_TPU_SLICE = re.compile(r"tpu-(v5litepod|v6e|v5p)-([1-9]\d{0,5})")
_TPUS = {"v5litepod": ("tpu-v5e", 1), "v6e": ("tpu-v6e", 1), "v5p": ("tpu-v5p", 2)}  # v5p slices count cores
_SEVERAL_FORMS = re.compile(r"(a100|h100|h200|v100)(?![a-z0-9])")
_FORM = re.compile(r"sxm|pcie|nvl(?!ink)")
_SIZES_GB = {"a100": (40, 80), "v100": (16, 32)}  # the plain name is the smaller


@dataclass(frozen=True)
class SkyPart:
    key: str | None
    chips: float = 1  # in one of the row's count
    form_guessed: bool = False


@cache
def _known_instances() -> dict[str, str]:
    """Those with a name of the cloud's own, such as p5.48xlarge, and not a description."""
    rentals = (price for price in catalog_prices() if re.fullmatch(r"\S+[._-]\S+", price.instance))
    return {price.instance.lower(): price.accelerator for price in rentals}


def sky_part(accelerator: str, instance: str) -> SkyPart:
    name, machine = accelerator.lower(), instance.lower().removeprefix("standard_")
    if tpu := _TPU_SLICE.fullmatch(name):
        key, cores = _TPUS[tpu[1]]
        return SkyPart(key, int(tpu[2]) / cores)
    if not (found := _SEVERAL_FORMS.match(name)):
        return SkyPart(catalog_entries.find_key(name))
    family, text = found[1], f"{name} {machine}"
    if (known := _known_instances().get(machine, "")).startswith(family):
        return SkyPart(known)
    form, size = _FORM.search(text), ""
    if family in _SIZES_GB:
        plain_gb, larger_gb = _SIZES_GB[family]
        size = f"-{larger_gb if re.search(rf'{family}(-[a-z0-9]+)?[-_]{larger_gb}g', text) else plain_gb}gb"
    return SkyPart(catalog_entries.find_key(f"{family}-{form[0] if form else 'sxm'}{size}"), form_guessed=not form)


def sky_providers(path: Path, accelerators: Sequence[str], instances: Sequence[str]) -> list[str]:
    """The cloud is the file's folder. A reseller names each machine PROVIDER_ACCELERATOR, as in denvr_H100-sxm5x8."""
    cloud = path.absolute().parent.name if path.stem.lower() == "vms" else path.stem
    parts = [instance.partition("_") for instance in instances]
    resold = [
        seller
        for (seller, _, rest), name in zip(parts, accelerators, strict=True)
        if name and seller.isalpha() and rest.lower().startswith(name.lower().partition("-")[0])
    ]
    if len(set(resold)) < 2 or 2 * len(resold) <= sum(map(bool, accelerators)):
        return [cloud] * len(instances)
    return [seller if rest else cloud for seller, _, rest in parts]
