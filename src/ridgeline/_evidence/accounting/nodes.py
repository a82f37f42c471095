"""The nodes that sinfo or scontrol lists. A node that is down or drained counts, since the list is of one moment."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.tables.header import split_rows
from ridgeline._evidence.accounting.commands import SINFO_COMMAND
from ridgeline._evidence.accounting.log import ListedNode
from ridgeline._evidence.accounting.slurm_json import SlurmReply
from ridgeline._evidence.accounting.slurm_values import expand_hosts, parse_gres

_NAME_HEADINGS = ("HOSTNAMES", "NODELIST", "NODE_ADDR")
_STATE = re.compile(
    r"(?:alloc|comp|down|drain|drng|fail|futu?r|idle|inval|maint|mix|plan|plnd|resv|reserved|unk|up$)\S*"
)
_HOST = re.compile(r"[A-Za-z][\w.-]*(?:\d|\[[\d,-]+\])[\w.,\[\]-]*")
_GRES_CELL = re.compile(r"(?m)(?:^|[\s|,])gpu:[^\s|=]*\d")
_SAVED_HEADER = re.compile(r'([,;])"?GRES\b|\bGRES"?([,;])')  # by a spreadsheet
_LONGEST_LINE = 100_000  # within the csv module's limit on a cell

_Entry = tuple[list[str], str, Iterable[str]]  # names, their Gres, and their partitions


class _SlurmNode(msgspec.Struct):
    name: str
    gres: str | None = None
    partitions: list[str] | None = None


class _SinfoNodes(msgspec.Struct):
    nodes: list[str]


class _SinfoGres(msgspec.Struct):
    total: str


class _SinfoPartition(msgspec.Struct):
    name: str


class _SinfoRow(msgspec.Struct):
    nodes: _SinfoNodes
    gres: _SinfoGres
    partition: _SinfoPartition


def _merged(entries: Iterable[_Entry]) -> list[ListedNode]:
    """sinfo repeats a node for each of its partitions."""
    nodes: dict[str, ListedNode] = {}
    for names, gres, partitions in entries:
        counts = parse_gres(gres)
        gpu_type, listed = max(counts, key=counts.__getitem__, default=""), {each.rstrip("*") for each in partitions}
        for name in names if any(counts.values()) else ():
            known = nodes[name].partitions if name in nodes else frozenset()
            nodes[name] = ListedNode(name, sum(counts.values()), gpu_type, (known | listed) - {""})
    return list(nodes.values())


def _from_scontrol(text: str) -> Iterator[_Entry]:
    """Its lines are those of slurm.conf too."""
    for record in re.split(r"(?m)^[ \t]*(?=NodeName=)", text)[1:]:
        fields = dict(reversed(re.findall(r"(?:^|\s)(NodeName|Gres|Partitions)=(\S*)", record)))
        yield expand_hosts(fields["NodeName"]), fields.get("Gres", ""), fields.get("Partitions", "").split(",")


def _cells(line: str, saved_with: str | None) -> list[str]:
    if saved_with:
        return [cell.strip() for cell in next(split_rows([line[:_LONGEST_LINE]], saved_with), [])]
    return [cell.strip(' \t"') for cell in line.split("|")] if "|" in line else line.split()


def _from_sinfo(text: str, source: str) -> Iterator[_Entry]:
    """With no header, the GPUs are the first cell that lists any: Gres comes before GresUsed."""
    places: dict[str, int] = {}
    saved_with = (found[1] or found[2]) if (found := _SAVED_HEADER.search(text[:10_000])) else None
    for number, line in enumerate(text.splitlines(), 1):
        cells = _cells(line, saved_with)
        if "GRES" in cells:
            places = {heading: cells.index(heading) for heading in cells}
            continue
        gres = next((cell for cell in cells if parse_gres(cell)), "")
        if not gres:
            continue
        named = {heading: cells[place] for heading, place in places.items() if place < len(cells)}
        if places:
            hosts = next((named[each] for each in _NAME_HEADINGS if each in named), "")
            partition = named.get("PARTITION")
            gres = named["GRES"] if parse_gres(named.get("GRES", "")) else gres
        else:
            words = [cell for cell in cells if re.fullmatch(r"[A-Za-z][\w.,*\[\]-]*", cell) and not _STATE.match(cell)]
            hosts = max(filter(_HOST.fullmatch, words), key=lambda word: "[" in word, default=words[0] if words else "")
            partition = next((word for word in words if word != hosts), None)
        if not (names := expand_hosts(hosts)):
            raise InputError(f"{source}, line {number}: lists GPUs, and no whole node name. Run: {SINFO_COMMAND}")
        yield names, gres, [partition or ""]


def _from_reply(reply: SlurmReply) -> Iterator[_Entry]:
    for node in (msgspec.json.decode(raw, type=_SlurmNode) for raw in reply.nodes or ()):
        yield [node.name], node.gres or "", node.partitions or ()
    for row in (msgspec.json.decode(raw, type=_SinfoRow) for raw in reply.sinfo or ()):
        yield row.nodes.nodes, row.gres.total, [row.partition.name]


def _checked(nodes: list[ListedNode], source: str) -> list[ListedNode]:
    if not nodes:
        raise InputError(f"{source}: lists no node with GPUs in its Gres. Run: {SINFO_COMMAND}")
    if len(nodes) > limits.CLUSTER_NODES or max(node.accelerators for node in nodes) > limits.CLUSTER_NODE_ACCELERATORS:
        most = f"{limits.CLUSTER_NODES:,} nodes of {limits.CLUSTER_NODE_ACCELERATORS} accelerators"
        raise InputError(f"{source}: the limit is {most}.")
    return nodes


def nodes_in_reply(reply: SlurmReply, source: str) -> list[ListedNode]:
    try:
        return _checked(_merged(_from_reply(reply)), source)
    except msgspec.ValidationError as error:
        cause = f"does not list nodes as Slurm's JSON does: {error}"
        raise InputError(f"{source}: {cause}. Run: {SINFO_COMMAND}") from None


def lists_nodes(text: str) -> bool:
    head = text[:2_000_000]
    return bool(re.search(r"(?m)^[ \t]*NodeName=|\bGRES\b|^PARTITION\s+AVAIL", head) or _GRES_CELL.search(head))


def nodes_in_text(text: str, source: str) -> list[ListedNode]:
    return _checked(_merged(_from_scontrol(text) if "NodeName=" in text else _from_sinfo(text, source)), source)
