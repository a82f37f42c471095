"""An offline job is bought whole, so fleets are ranked by what all of it costs."""

import pytest

from ridgeline import serve

JOB = {"model": "llama-3.1-8b", "offline": 6000}


@pytest.fixture(scope="module")
def answer():
    return serve(**JOB, on="l4,h100")


def test_the_least_in_all_leads_though_its_hour_is_dearer(answer):
    first, second = answer.options
    assert first.accelerator == "h100-sxm" and first.usd_per_hour > second.usd_per_hour
    totals = [each.usd_per_hour * each.offline_s / 3600 for each in answer.options]
    assert totals == sorted(totals)
    rival_hours = second.accelerators * second.offline_s / 3600
    assert answer.price_turn.rival_below_usd * rival_hours == pytest.approx(totals[0])


def test_an_api_is_priced_for_the_whole_job(answer):
    price = answer.api.api
    by_hand = 6000 * (1000 * price.usd_per_million_input + 250 * price.usd_per_million_output) / 1e6
    assert answer.api.api_usd == pytest.approx(by_hand, rel=0.01)


@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (4, 1)])
def test_no_pinned_replica_beats_it_by_more_than_the_margins(answer, tp, pp):
    for sequences, tokens in ((256, 2048), (96, 512), (192, 1024)):
        pinned = serve(**JOB, on="l4", tp=tp, pp=pp, max_num_seqs=sequences, max_num_batched_tokens=tokens)
        assert answer.options[1].offline_usd < 1.08 * pinned.options[0].offline_usd


def test_a_loose_deadline_does_not_make_it_dearer():
    """One l4 is in time, but its cache is so small that it costs half as much again."""
    free, loose = (serve(**JOB, on="l4", deadline=deadline).options[0] for deadline in (None, "30h"))
    assert loose.meets_targets and loose.offline_usd == pytest.approx(free.offline_usd, rel=0.03)
    assert serve(**JOB, on="l4", deadline="30h", tp=1, pp=1).options[0].offline_usd > 1.2 * free.offline_usd


@pytest.mark.parametrize("others", [{}, {"tpot": "1s"}])
def test_a_deadline_is_for_the_last_answer(others):
    """95% of the answers of one replica would be in time."""
    asked = JOB | {"on": "h100", "tp": 1, "pp": 1, "max_num_seqs": 256, "max_num_batched_tokens": 2048}
    deadline_s = 0.99 * serve(**asked).options[0].offline_s
    assert not serve(**asked, replicas=1, deadline=f"{deadline_s}s", **others).feasible
    fleet = serve(**asked, deadline=f"{deadline_s}s", **others).options[0]
    assert fleet.replicas == 2 and fleet.offline_s < deadline_s
