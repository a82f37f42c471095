"""Trust, what-ifs and the verdict, on logs whose scheduler is known because the slow replay wrote them."""

import csv
import io
import random

import numpy as np
import pytest
from bs4 import BeautifulSoup
from cluster.logs import DAY, HOUR, job, sacct, write
from cluster.slow_replay import SlowReplay

import ridgeline
from ridgeline._cluster import runner
from ridgeline._cluster.replay import Arrivals, Caps, Rules

SIZE = {"nodes": 6, "per_node": 4}
HOSTILE = "=cmd<script>alert(1)</script>"


def history(shapes, mean_run_s, *, nodes=6, burst=1, delay=lambda draw: 0, **rules):
    """Three hundred jobs over eight days."""
    draw, rows = random.Random(4), []
    for arrival_s in sorted(draw.randrange(8 * DAY) for _ in range(300 // burst)):
        user, shape = draw.randrange(4), draw.choice(shapes)
        for run_s in (round(draw.uniform(0.2, 1.8) * mean_run_s) for _ in range(burst)):
            rows.append((arrival_s, run_s, 60 * (run_s // 50 + 1), *shape, user, user % 2))
    names = ("arrival_s", "run_s", "limit_s", "nodes", "per_node", "user", "team")
    arrivals = Arrivals(**dict(zip(names, np.array(rows).T, strict=True)))
    return [
        job(each.arrival_s, each.start_s + delay(draw), each.left_s, each.accelerators, each.nodes)
        | {"User": f"name{each.user}", "Account": (HOSTILE, "speech")[each.team], "TimelimitRaw": each.limit_s // 60}
        | {"Partition": "secret"}
        for each in SlowReplay(arrivals, Rules(node_sizes=(4,) * nodes, **rules)).run().jobs
    ]


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """A few jobs want most of the cluster, and everything waits behind them."""
    return sacct(tmp_path_factory.mktemp("strict"), history([(1, 1)] * 8 + [(1, 4)] * 4 + [(5, 4)], 2 * HOUR))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """All jobs are alike, so that no order helps."""
    return sacct(tmp_path_factory.mktemp("full"), history([(1, 4)], 3.5 * HOUR), without=["User", "Account"])


@pytest.mark.parametrize("reserves", ["nothing", "all-nodes"])
def test_it_finds_other_ways_to_backfill(tmp_path, reserves):
    jobs = history([(1, 1)] * 8 + [(1, 4)] * 4 + [(4, 4)] * 2, 4 * HOUR, backfill=True, reserves=reserves)
    result = ridgeline.cluster(sacct(tmp_path, jobs), **SIZE)
    assert (result.trust.models[0].model.reserves, round(result.trust.error, 1)) == (reserves, 0)


def test_no_order_is_advised_where_the_work_exceeds_the_cluster(tmp_path):
    result = ridgeline.cluster(sacct(tmp_path, history([(1, 1)] * 2 + [(1, 4), (3, 4)], 4.5 * HOUR)), **SIZE)
    assert any(each.is_free and each.worthwhile for each in result.remedies)
    assert result.overload == pytest.approx(300 * 4.5 * 4.5 / (24 * 8 * 24), rel=0.15)
    assert result.decision in ("buy", "rent")


def test_limits_that_the_log_lacks_are_not_blamed(tmp_path):
    jobs = history([(1, 1)] * 8 + [(1, 4)] * 4 + [(5, 4)], 2 * HOUR)
    result = ridgeline.cluster(sacct(tmp_path, jobs, without=["TimelimitRaw"]), **SIZE)
    assert result.remedies and "honest-limits" not in [each.what_if.policy for each in result.remedies]


def test_it_finds_the_scheduler_that_ran_and_advises_a_better_one(strict):
    result = ridgeline.cluster(strict, on="h100", **SIZE)
    assert (result.trust.models[0].model.scheduler, result.trust.reproduces) == ("fifo", True)
    assert result.trust.error < 0.02
    assert result.decision == "schedule" and result.remedies[0].usd_per_year == 0
    assert result.verdict.startswith("Schedule better before you buy")
    for remedy in result.remedies:
        assert remedy.wait_change_range[0] <= remedy.wait_change <= remedy.wait_change_range[1]


def test_a_remedy_gives_what_it_promised_when_asked_for(strict):
    (promised,) = [each for each in ridgeline.cluster(strict, **SIZE).remedies if each.what_if.policy == "backfill"]
    backfill, today = ridgeline.cluster(strict, policy="backfill,fifo", **SIZE).replays
    assert today.wait_s.mean == pytest.approx(ridgeline.cluster(strict).wait_s.mean)
    assert backfill.wait_s.mean / today.wait_s.mean - 1 == pytest.approx(promised.wait_change, abs=0.01)


def test_a_full_cluster_needs_more_gpus_and_they_are_ranked_by_the_dollar(full):
    result = ridgeline.cluster(full, on="h100", **SIZE)
    assert result.decision in ("buy", "rent")
    paid = [each for each in result.remedies if each.worthwhile]
    assert paid == sorted(paid, key=lambda each: -each.saved_job_hours_per_year / each.usd_per_year)
    (cost,), (one,) = result.costs, [each for each in paid if each.what_if.added_nodes == 1]
    rent = next(each for each in result.remedies if each.what_if.rent_after_s)
    assert one.usd_per_year == pytest.approx(4 * 8760 * cost.owned_usd_per_hour)
    assert rent.usd_per_year == pytest.approx(rent.rented_accelerator_hours_per_year * cost.rent_usd_per_hour)
    waits_s = [point.mean_wait_s for point in result.size_curve]
    assert waits_s == sorted(waits_s, reverse=True)


def test_nodes_that_the_room_cannot_power_are_not_advised(full):
    each_w = ridgeline.cluster(full, on="h100", **SIZE).costs[0].provisioned_w
    result = ridgeline.cluster(full, on="h100", power_limit=f"{25 * each_w}W", **SIZE)
    assert (result.room.accelerators, result.decision) == (0, "rent")
    assert {each.fits_room for each in result.remedies if each.what_if.added_nodes} == {False}


def test_the_price_of_renting_is_kept_apart_from_that_of_nodes(full):
    result = ridgeline.cluster(full, on="h100", rent_after="1h", **SIZE)
    (rent,) = [each for each in result.remedies if each.asked]
    first, second = result.verdict.split(". ", 1)
    assert first.startswith("Renting after 1 h would cut") and "node" not in first
    assert second.startswith("Buying instead would take")
    node_usd = 4 * 8760 * result.costs[0].owned_usd_per_hour
    assert rent.like_nodes_usd_per_year == pytest.approx(round(rent.like_nodes) * node_usd)


def test_the_team_that_pays_for_a_policy_is_named(tmp_path):
    """Each day one team queues two long jobs on the one node, just before the other queues three short ones."""
    jobs = []
    for day_s in range(0, 30 * DAY, DAY):
        jobs += [job(day_s, day_s + 2 * HOUR * turn, 2 * HOUR, 4) for turn in range(2)]
        jobs += [job(day_s + 1, day_s + 4 * HOUR + 1200 * turn, 1200, 4, Account="speech") for turn in range(3)]
    result = ridgeline.cluster(sacct(tmp_path, jobs), nodes=1, per_node=4, scheduler="fifo", policy="fair-share")
    (worse,) = [each.worse_off for each in result.remedies if each.asked]
    assert (worse.mean_wait_today_s, worse.mean_wait_s) == pytest.approx((HOUR, 1.5 * HOUR), 0.03)
    assert "But the jobs of vision would wait" in result.verdict


def test_new_nodes_are_out_of_service_with_the_others(tmp_path):
    """The cluster is down every fifth day, and otherwise has room for every job."""
    jobs = [
        job(time_s, max(time_s, (time_s // DAY + 1) * DAY * (time_s // DAY % 5 == 2)), 60)
        for time_s in range(0, 20 * DAY, 2 * HOUR)
    ]
    result = ridgeline.cluster(sacct(tmp_path, jobs), on="h100", **SIZE)
    assert all(each.wait_change > -0.01 for each in result.remedies if each.what_if.added_nodes)
    assert result.trust.full_service_change == -1 and "out of service" in result.verdict


def test_a_quiet_cluster_is_told_to_buy_nothing(tmp_path):
    result = ridgeline.cluster(sacct(tmp_path, history([(1, 1)], HOUR)), **SIZE)
    assert result.decision == "no-queue" and "With 2 fewer nodes" in result.verdict


def test_waits_that_no_model_explains_are_said_to_be(tmp_path):
    jobs = history([(1, 1)], HOUR, delay=lambda draw: draw.randrange(10 * HOUR))
    result = ridgeline.cluster(sacct(tmp_path, jobs), **SIZE)
    assert (result.trust.reproduces, result.decision) == (False, "unknown")
    assert result.verdict.startswith("The replay cannot reproduce")


def test_caps_and_size_are_inferred_and_said_to_be(tmp_path):
    jobs = history([(1, 1), (1, 2), (1, 4)], 2 * HOUR, nodes=12, burst=10, user_caps=Caps(jobs=3))
    result = ridgeline.cluster(sacct(tmp_path, jobs), nodes=12, per_node=4)
    assert [cap.jobs for cap in result.inferred_caps if cap.owner == "user"] == [3]
    assert result.remedies[0].what_if.policy == "no-caps" and "Caps inferred" in " ".join(str(result).split())


def test_no_cap_is_seen_where_there_is_none(strict):
    result = ridgeline.cluster(strict)
    assert (result.inferred_caps, result.pools[0].nodes, result.pools[0].origin) == ([], 6, "usual-peak")
    assert any("size is inferred" in warning for warning in result.warnings)


def test_each_what_if_moves_the_wait_the_right_way(full):
    def replay(**flags):
        return ridgeline.cluster(
            full, scheduler="backfill", search_jobs=100, policy="backfill", **SIZE, **flags
        ).replays[0]

    today = replay()
    assert replay(add_nodes=1).wait_s.mean < today.wait_s.mean < replay(add_nodes=-1).wait_s.mean
    assert replay(growth="-20%").wait_s.mean < today.wait_s.mean < (more := replay(growth="20%")).wait_s.mean
    assert more.jobs == 360 and more == replay(growth="20%") != replay(growth="20%", seed=1)
    assert replay(rent_after="10min").wait_s.p90 == 600
    assert replay(service_nodes=2, service_load="100%").wait_s == today.wait_s
    assert replay(service_nodes=2, service_load="0%").wait_s == replay(add_nodes=2).wait_s
    nights = replay(service_nodes=2, service_load="0%,100%")
    assert nights.preemptions and nights.wait_s.mean < today.wait_s.mean


def test_partitions_are_pooled(tmp_path):
    jobs = [job(0, HOUR * number, HOUR, 4, Partition="a", NodeList="a1") for number in range(2)]
    nodes = write(tmp_path, "NODELIST|PARTITION|GRES\na1|a|gpu:4\nb1|b|gpu:4\n")
    replays = ridgeline.cluster([sacct(tmp_path, jobs), nodes], policy="backfill,one-pool").replays
    assert [each.wait_s.mean for each in replays] == [HOUR / 2, 0]


def test_caps_quotas_and_honest_limits_by_hand(tmp_path):
    jobs = [job(0, 0, 2 * HOUR, 4), job(0, 0, 2 * HOUR, 4), job(HOUR, 2 * HOUR, HOUR, 4, User="bo", Account="speech")]
    flags = {"nodes": 2, "per_node": 4, "quota": {"vision": 4, "speech": 4}, "user_cap": 4}
    replays = ridgeline.cluster(sacct(tmp_path, jobs), policy="backfill,caps,preempt", **flags).replays
    assert [3 * each.wait_s.mean for each in replays] == pytest.approx([HOUR, 2 * HOUR, HOUR + 600])
    jobs = [job(0, 0, 2 * HOUR, 4), job(1, 2 * HOUR, HOUR, 8, 2), job(2, 3 * HOUR, HOUR, 4)]
    padded, honest = ridgeline.cluster(sacct(tmp_path, jobs), nodes=2, policy="backfill,honest-limits").replays
    assert 3 * (padded.wait_s.mean - honest.wait_s.mean) == pytest.approx(3 * HOUR - 2)


def test_all_cores_give_what_one_does(strict, monkeypatch):
    alone = ridgeline.cluster(strict, **SIZE).to_dict()
    monkeypatch.setattr(runner, "_JOBS_FOR_EACH_WORKER", 1)
    monkeypatch.setattr(runner, "most_workers", lambda: 2)
    assert ridgeline.cluster(strict, **SIZE).to_dict() == alone


def test_the_page_has_its_charts_and_names_stay_text(strict, tmp_path):
    ridgeline.cluster(strict, on="h100", report=tmp_path / "page.html", **SIZE)
    page = BeautifulSoup((tmp_path / "page.html").read_text(encoding="utf-8"), "html.parser")
    captions = " ".join(caption.text for caption in page.find_all("figcaption"))
    assert all(words in captions for words in ("Use over time", "The queue over time", "against the cluster's size"))
    assert not page.find("script") and page.find("td", string=HOSTILE)


def test_csv_is_the_ranking_or_else_the_accounts(cli, strict, tmp_path):
    assert "what_if.policy" in cli("cluster", strict, "--csv").stdout.splitlines()[0]
    log = sacct(tmp_path, [job(0, 0, HOUR, User=HOSTILE)], without=["Submit"])
    rows = list(csv.DictReader(io.StringIO(cli("cluster", log, "--csv").stdout)))
    assert [row["name"] for row in rows if row["by"] == "user"] == [f"'{HOSTILE}"]


def test_anonymize_hides_every_name_and_changes_no_figure(strict, tmp_path):
    hidden = ridgeline.cluster(strict, anonymize=True, full=True, report=tmp_path / "page.html", **SIZE)
    everything = hidden.to_json() + str(hidden) + (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not [name for name in ("name0", "speech", "alert(1)", "secret", str(strict.parent)) if name in everything]
    assert hidden.remedies == ridgeline.cluster(strict, **SIZE).remedies


def test_with_no_file_it_gives_the_commands_and_a_synthetic_answer(cli):
    run = cli("cluster")
    assert "This log is synthetic" in run.text and "sacct -a -D -P" in run.text
    assert run.code == 0 and len(run.stdout.splitlines()) <= 45


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--policy backfil", "Did you mean backfill"),
        ("--add-nodes -6", "would leave 0 of the pool's 6 nodes"),
        ("--growth 30", "could be a factor or a percentage"),
        ("--quota speach=4", "Did you mean speech"),
        ("--on h1000", "Did you mean"),
        ("--service-load 50%", "--service-nodes"),
    ],
)
def test_bad_flags_get_a_message(cli, strict, flags, message):
    run = cli("cluster", strict, flags)
    assert run.code == 2 and message in run.stderr
