"""Where the hours went, and who waited."""

from collections.abc import Sequence

from ridgeline._base import show
from ridgeline._cluster.accounts import UNUSED_BELOW_PCT, GroupAccount, UnusedHours
from ridgeline._cluster.study import ClusterStudy
from ridgeline._report.cluster import words
from ridgeline._report.render.document import Bars, Block, Bullets, Paragraph, Section, Table

_ROWS = 15
_NAME_LETTERS = 40


def _usd(value: float | None) -> str:
    return "" if value is None else f" ({show.money(value)})"


def _unused(unused: UnusedHours) -> str:
    how = f"in jobs that never reached {UNUSED_BELOW_PCT}%" if unused.source == "log" else "idle when sampled"
    return (
        f"Held but unused: {show.count(unused.accelerator_hours)} GPU-hours{_usd(unused.usd)} {how}, "
        f"{show.percent(unused.share)} of the {show.count(unused.covered_hours)} with a reading."
    )


def hours_section(study: ClusterStudy) -> Section:
    outcomes = [each for each in study.accounts.outcomes if each.accelerator_hours]
    bars = [
        (
            words.STATE_NAMES.get(each.name, each.name),
            each.share or 0.0,
            f"{show.percent(each.share)}, {show.count(each.accelerator_hours)} h{_usd(each.usd)}",
        )
        for each in outcomes
    ]
    blocks: list[Block] = [Bars(bars)] if bars else []
    if study.accounts.unused:
        blocks.append(Paragraph(" ".join(map(_unused, study.accounts.unused))))
    return Section("Where the GPU-hours went", blocks, "if-room")


def waits_section(study: ClusterStudy, figures: Sequence[Block] = ()) -> Section:
    waits, causes = study.wait_s, study.queue.wait_causes_s or {}
    if waits.mean is None:
        return Section("", [])
    mean, p50, p90 = map(words.wait, (waits.mean, waits.p50, waits.p90))
    text = f"From submission: {mean} on average, {p50} at p50, {p90} at p90."
    total_s = sum(causes.values())
    shares = sorted(
        ((part_s / total_s, cause) for cause, part_s in causes.items() if part_s > 0.005 * total_s), reverse=True
    )
    if shares:
        text += f" Why: {'; '.join(f'{words.CAUSE_NAMES[cause]} {show.percent(share)}' for share, cause in shares)}."
    return Section("Waits", [Paragraph(text), *figures], "if-room")


def _table(heading: str, accounts: Sequence[GroupAccount]) -> list[Block]:
    rows = [
        [
            each.name[:_NAME_LETTERS],
            f"{each.jobs:,}",
            show.count(each.accelerator_hours),
            show.known(each.usd, show.money),
            show.known(each.unfinished_share, show.percent),
            show.known(each.wait_s.p50, words.wait),
            show.known(each.wait_s.p90, words.wait),
        ]
        for each in accounts[:_ROWS]
    ]
    columns = [heading, "Jobs", "GPU-hours", "Cost", "Unfinished", "Wait p50", "Wait p90"]
    more = [Paragraph(f"--json has the other {len(accounts) - _ROWS:,}.")] if len(accounts) > _ROWS else []
    return [Table.sparse(columns, rows), *more] if rows else []


def breakdown_section(study: ClusterStudy, figures: Sequence[Block] = ()) -> Section:
    accounts = study.accounts
    tables = {
        "Team": accounts.by_team,
        "User": accounts.by_user,
        "Partition": accounts.by_partition,
        "GPU type": accounts.by_gpu_type,
        "GPUs in the job": accounts.by_size,
    }
    blocks = [block for heading, rows in tables.items() for block in _table(heading, rows)]
    if any(each.unfinished_share for each in accounts.by_size):
        blocks.append(
            Paragraph(
                "Unfinished: the share of the hours in jobs that failed, timed out, were cancelled or lost a node."
            )
        )
    return Section("Accounts", [*figures, *blocks], "in-full")


def limits_section(study: ClusterStudy, figures: Sequence[Block] = ()) -> Section:
    if not (use := study.accounts.time_limits):
        return Section("", [])
    text = (
        f"The median job ran for {show.percent(use.median)} of its limit. {show.percent(use.under_a_tenth_share)} of "
        f"jobs used under a tenth of it, and {show.percent(use.reached_share)} reached it."
    )
    return Section("Time limits", [Paragraph(text), *figures], "if-room")


def prices_section(study: ClusterStudy) -> Section:
    costs = {cost.accelerator: cost for cost in reversed(study.prices.costs.values())}
    if not costs:
        return Section("", [])
    rows = [
        [
            key,
            *(
                show.known(usd, show.money)
                for usd in (cost.owned_usd_per_hour, cost.rent_usd_per_hour, cost.capital_usd)
            ),
            show.known(cost.provisioned_w, show.power),
        ]
        for key, cost in costs.items()
    ]
    text = (
        "An hour, used or idle, is valued at what owning a new GPU costs with its share of the host, network, room, "
        "power and staff, as `plan` prices it; or at the rent, where no price to buy is known."
    )
    table = Table.sparse(["For one GPU", "Owned, an hour", "Rented, an hour", "Up front", "At the meter"], rows)
    return Section("Prices", [Paragraph(text), table, Bullets([*map(str, study.prices.assumptions)])], "in-full")
