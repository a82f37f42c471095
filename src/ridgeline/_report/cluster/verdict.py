"""The first sentences: what to do, or why the log cannot say."""

from ridgeline._base import show
from ridgeline._cluster.queue_study import QueueStudy
from ridgeline._cluster.remedies import NOTABLE_RISE, QueueRemedy
from ridgeline._cluster.scenario import WhatIf
from ridgeline._cluster.study import ClusterStudy
from ridgeline._cluster.trust import NEGLIGIBLE_WAIT_S
from ridgeline._report.cluster import words

_OPENINGS = {
    "schedule": "Schedule better before you buy",
    "buy": "Buy, if the wait is worth it",
    "rent": "Rent the overflow, if the wait is worth it",
    "borrow": "Borrow",
}


def _for_a_year(usd: float | None) -> str:
    return f" {'for' if usd > 0 else 'and save'} {show.money(abs(usd))} a year" if usd else ""


def _remedy(remedy: QueueRemedy) -> str:
    text = f"{words.what_if(remedy.what_if)} would {words.effect(remedy.wait_change_range)}"
    text += _for_a_year(remedy.usd_per_year)
    if (remedy.large_jobs_change or 0) >= NOTABLE_RISE and remedy.wait_change < 0:
        text += f", though the largest jobs would wait {show.percent(remedy.large_jobs_change)} longer"
    if remedy.too_large_jobs:
        text += f", and {show.plural(remedy.too_large_jobs, 'job')} would no longer fit"
    return text + (", but the room cannot take them" if remedy.fits_room is False else "")


def _consequences(remedy: QueueRemedy) -> str:
    """Sentences of their own, so that the nodes' price is not taken for the remedy's."""
    text = ""
    if remedy.like_nodes is not None and (nodes := round(remedy.like_nodes)) and remedy.worthwhile:
        count = f"{'over' if remedy.like_nodes_at_least else 'about'} {show.plural(nodes, 'more node')}"
        usd = remedy.like_nodes_usd_per_year
        price = f", at {'over ' if remedy.like_nodes_at_least else ''}{show.money(usd)} a year" if usd else ""
        text += f" Buying instead would take {count}{price}."
    if (worse := remedy.worse_off) and remedy.wait_change < 0:
        text += f" But {words.worse_off(worse)}."
    return text


def _outages(queue: QueueStudy) -> str:
    change = queue.trust.full_service_change if queue.trust else None
    if change is None or change > -NOTABLE_RISE:
        return ""
    return (
        f" First check the days on which nodes seem to have been out of service: with all of them up, the wait would "
        f"have been {show.percent(-change)} less."
    )


def _overload(queue: QueueStudy) -> str:
    if not queue.overload:
        return ""
    pool = f" in {queue.resized_pool.name}" if queue.resized_pool and queue.resized_pool.name != "all" else ""
    more = "" if queue.overload >= 1 else ", and more never started"
    return f" The jobs need {show.percent(queue.overload)} of the GPUs{pool}{more}, so no order can clear the queue."


def _no_queue(queue: QueueStudy) -> str:
    assert queue.trust
    if queue.growth or queue.trust.observed_wait_s.mean is None:
        mean_s = queue.growth.mean_wait_s if queue.growth else queue.trust.simulated_wait_s.mean
        text = f"Buy nothing: jobs would wait {words.wait(mean_s)} on average."
    else:
        text = f"Buy nothing: jobs wait {words.wait(queue.trust.observed_wait_s.mean)} on average."
    spare = [point.added_nodes for point in queue.size_curve if not point.has_a_queue]
    if spare and spare[0] < 0:
        fewer = words.what_if(WhatIf(added_nodes=spare[0]))
        text += f" With {fewer} they would still wait under {words.wait(NEGLIGIBLE_WAIT_S)}."
    return text


def _hidden_queue(study: ClusterStudy) -> str:
    if unserved := study.records.unserved:
        return (
            f"The jobs that ran hardly waited, but {words.unserved(unserved)}. The log does not say how long they "
            "would run, so it cannot say whether to buy. First find what held them back."
        )
    return (
        "No job in this log waited, so either there is nothing to buy or the log does not show the queue. The "
        "startTime of a Kubernetes Job is when it was accepted: use that of its pods."
    )


def _few_wait(queue: QueueStudy) -> str:
    trust = queue.trust
    if not trust or queue.growth or queue.decision == "no-queue" or trust.observed_wait_s.mean is None:
        return ""
    if not trust.observed_wait_s.mean < NEGLIGIBLE_WAIT_S <= (trust.observed_weighted_wait_s or 0):
        return ""
    return (
        f" Most jobs hardly wait, but weighted by GPU-hours the wait is {words.wait(trust.observed_weighted_wait_s)}."
    )


def _decision(queue: QueueStudy) -> str:
    if queue.decision == "no-queue":
        return _no_queue(queue)
    if queue.decision == "no-remedy":
        allowed = "the room allows" if any(each.fits_room is False for each in queue.remedies) else "was tried"
        text = f"No remedy that {allowed} surely cuts the mean wait by a tenth"
        return f"{text}. At best, {_remedy(queue.remedies[0])}." if queue.remedies else f"{text}."
    best = queue.remedies[0]
    text = f"{_OPENINGS[str(queue.decision)]}: {_remedy(best)}"
    if best.is_free:
        return f"{text}.{_consequences(best)}{_overload(queue)}"
    text += f"{', the most for a dollar of those tried' if best.usd_per_year else ''}.{_consequences(best)}"
    if queue.overload:
        text += _overload(queue)
    elif policy := next((each for each in queue.remedies if each.is_free and each.what_if.policy), None):
        text += f" No change of policy is sure to help much: {_remedy(policy)}."
    return text + _outages(queue)


def _accounts(study: ClusterStudy) -> str:
    jobs = show.plural(study.jobs, "job")
    if not study.has_log:
        nodes, accelerators = (sum(getattr(pool, name) for pool in study.pools) for name in ("nodes", "accelerators"))
        listed = f"The list has {show.plural(nodes, 'node')} with {show.plural(accelerators, 'GPU')}" if nodes else ""
        return f"{listed}, and no job log was given." if listed else "No job log was given."
    if not study.jobs:
        return "The log holds no jobs."
    if study.accelerator_hours is None:
        return f"The log holds {jobs}, and does not say how many GPU-hours they took."
    if not study.accelerator_jobs:
        return f"The log holds {jobs}, of which none started on a GPU."
    text = f"{study.accelerator_jobs:,} of {jobs} held {show.count(study.accelerator_hours)} GPU-hours"
    return text + ("." if study.wait_s.mean is None else f", after a mean wait of {words.wait(study.wait_s.mean)}.")


def _growth(study: ClusterStudy) -> str:
    if not (growth := study.queue.growth):
        return ""
    jobs = f"{show.percent(abs(growth.growth))} {'more' if growth.growth > 0 else 'fewer'} jobs"
    later = words.wait_range(growth.mean_wait_range_s)
    text = f"With {jobs} the mean wait would go from {words.wait(growth.today_s)} to {later}"
    if nodes := round(growth.nodes_to_keep_up or 0):
        text += f", and about {show.plural(nodes, 'more node')} would bring it back"
    return f"{text}. "


def _whole_replay(study: ClusterStudy) -> str:
    first = study.queue.replays[0]
    if first.wait_s.mean is None:
        return f"No job fits on {show.plural(first.nodes, 'node')}."
    nodes = show.plural(first.nodes, "node")
    return f"Replayed on {nodes} with {words.replayed(first)}, they wait {words.wait(first.wait_s.mean)}."


def verdict(study: ClusterStudy, asked: bool) -> str:
    queue, trust = study.queue, study.queue.trust
    if trust and trust.reproduces is False and queue.remedies:
        seen, replayed = (words.wait(waits.mean) for waits in (trust.observed_wait_s, trust.simulated_wait_s))
        return (
            f"The replay cannot reproduce this cluster's past, so it cannot say whether to buy: its best model misses "
            f"the waiting by {show.percent(trust.error)}, {trust.error_period} by {trust.error_period} (a mean of "
            f"{replayed} against {seen} seen). The accounts stand."
        )
    unchecked = " This replay is not checked against the past." if trust and trust.reproduces is None else ""
    answers = [remedy for remedy in queue.remedies if remedy.asked]
    if answers:
        best = f"Of {len(answers)} what-ifs, the first by waiting saved for a dollar: " if len(answers) > 1 else ""
        return _growth(study) + show.opening(f"{best}{_remedy(answers[0])}.") + _consequences(answers[0]) + unchecked
    if queue.decision == "unknown":
        return _hidden_queue(study)
    if queue.decision:
        return _growth(study) + _decision(queue) + _few_wait(queue) + unchecked
    replayed = f" {_whole_replay(study)}" if asked and queue.replays else ""
    short = " The log is too short to say whether to buy." if queue.replays else ""
    return _accounts(study) + replayed + short
