"""The cores and memory that this process may use, which in a container or a Slurm job are less than the machine has."""

import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from ridgeline._base.units import KIB, MIB

ROOT = Path("/")
_USUAL_CACHE_BYTES = 32 * MIB


@dataclass(frozen=True)
class Host:
    cpu: str
    cores: int
    memory_bytes: int


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _field(file: str, name: str) -> str:
    match = re.search(rf"^{name}\s*:\s*(.+)$", _read(ROOT / file), flags=re.MULTILINE)
    return match[1].strip() if match else ""


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's group and every group above it, since any of them may set a limit. Versions 1 and 2."""
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            below = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (below, *below.parents))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        share = _read(group / "cpu.max").split() or [_read(group / f"cpu.cfs_{key}_us") for key in ("quota", "period")]
        if len(share) == 2 and all(word.isdigit() for word in share):  # no limit is "max" or -1
            cores = min(cores, math.ceil(int(share[0]) / int(share[1])))
    return cores


def usable_memory_bytes() -> int:
    caps = (_read(group / name) for group in _cgroups("memory") for name in ("memory.max", "memory.limit_in_bytes"))
    installed_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed_bytes, *(int(cap) for cap in caps if cap.isdigit())])


def free_memory_bytes() -> int:
    available = _field("proc/meminfo", "MemAvailable")
    return min(usable_memory_bytes(), int(available.split()[0]) * KIB) if available else usable_memory_bytes() // 2


def cache_bytes() -> int:
    """All instances of the last-level cache that the usable CPUs have."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    folders = (ROOT / f"sys/devices/system/cpu/cpu{cpu}/cache/index3" for cpu in allowed)
    sizes = {_read(folder / "shared_cpu_list"): _read(folder / "size").removesuffix("K") for folder in folders}
    return sum(int(size) * KIB for size in sizes.values() if size.isdigit()) or _USUAL_CACHE_BYTES


def describe_host() -> Host:
    name = _field("proc/cpuinfo", "model name") or platform.processor() or platform.machine()
    return Host(name, usable_cores(), usable_memory_bytes())


def file_system(folder: Path) -> str | None:
    """The kind of file system that holds `folder`, such as ext4 or nfs."""
    target, found, depth = folder.resolve(), None, 0
    for line in _read(ROOT / "proc/self/mounts").splitlines():
        _, escaped, kind, *_ = line.split()
        mount = Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped))
        if target.is_relative_to(mount) and len(mount.parts) >= depth:
            found, depth = kind, len(mount.parts)
    return found


def bytes_fetched() -> int | None:
    """What the kernel has fetched from storage for this process, as opposed to serving it from the page cache."""
    count = _field("proc/self/io", "read_bytes")
    return int(count) if count else None


def installed(*modules: str) -> bool:
    return all(find_spec(module) for module in modules)


def library_versions() -> dict[str, str]:
    versions = {"system": f"{platform.system()} {platform.release()}", "python": platform.python_version()}
    for package in ("ridgeline", "numpy", "torch", "pillow"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
