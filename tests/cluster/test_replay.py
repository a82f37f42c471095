"""The fast replay against the slow one, against queueing theory, and against schedules worked by hand."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from cluster.slow_replay import SlowReplay

from ridgeline._cluster.replay import Arrivals, Caps, Rules, replay

FIELDS = ("arrival_s", "run_s", "limit_s", "nodes", "per_node", "user", "team")


def arrivals(*rows):
    """Each row is arrival, run, limit, nodes and accelerators a node, and then perhaps a user and a team."""
    table = np.array([[*row, 0, 0][:7] for row in rows], np.int64)
    return Arrivals(**dict(zip(FIELDS, table.T, strict=True)))


def random_case(seed):
    """Coarse times make ties, which are where two schedulers differ."""
    draw = random.Random(seed)
    sizes = tuple(draw.choice([4, 4, 4, 2, 8]) for _ in range(draw.randint(1, 7)))
    tick_s, time_s, rows = draw.choice([1, 600]), 0, []
    for _ in range(draw.randint(1, 70)):
        time_s += tick_s * draw.choice([0, 0, 1, 2, 7])
        per_node, run_s = draw.randint(1, draw.choice(sizes)), tick_s * draw.choice([0, 1, 3, 10, 25, 60])
        nodes = draw.choice([1, draw.randint(1, sum(size >= per_node for size in sizes))])
        user = draw.randrange(5)
        rows.append((time_s, run_s, run_s + tick_s * draw.choice([0, 2, 30]), nodes, per_node, user, user % 3))

    def sometimes(value, otherwise):
        return value if draw.random() < 0.3 else otherwise

    def changes(most):
        times_s = sorted(draw.sample(range(300), 8))
        return (*((tick_s * time, draw.randint(0, most)) for time in times_s), (tick_s * 300, 0))

    order, lent = draw.choice(["arrival", "arrival", "fair-share", "quota", "quota"]), sometimes(2, 0)
    rules = Rules(
        node_sizes=sizes + (4,) * lent,
        order=order,
        backfill=draw.random() < 0.75,
        user_caps=sometimes(Caps(draw.choice([None, 2]), draw.choice([None, 6]), frozenset([4])), Caps()),
        team_caps=sometimes(Caps(None, 9), Caps()),
        quotas=tuple(draw.randint(0, sum(sizes) // 2) for _ in range(3)),
        preempt=order == "quota" and draw.random() < 0.7,
        checkpoint_s=tick_s * draw.randint(0, 3),
        rent_after_s=sometimes(tick_s * draw.choice([0, 40]), None),
        outages=sometimes(changes(len(sizes)), ()),
        service_nodes=lent,
        loans=changes(lent) if lent else (),
        reserves=sometimes(draw.choice(["all-nodes", "nothing"]), "its-nodes"),
    )
    return arrivals(*rows), rules


@pytest.mark.parametrize("batch", range(4))
def test_it_places_every_job_when_and_where_the_slow_replay_does(batch):
    for seed in range(100 * batch, 100 * batch + 100):
        jobs, rules = random_case(seed)
        fast, slow = replay(jobs, rules, keep_stints=True), SlowReplay(jobs, rules).run()
        assert sorted((s.job, s.start_s, s.end_s, s.nodes) for s in fast.stints) == sorted(slow.stints), seed
        outcomes = zip(fast.start_s.tolist(), fast.end_s.tolist(), fast.rented.tolist(), strict=True)
        assert list(outcomes) == [(job.start_s, job.end_s, job.rented) for job in slow.jobs], seed


def test_no_accelerator_is_given_twice_and_all_work_is_done():
    preemptions = 0
    for seed in range(1000, 1300):
        jobs, rules = random_case(seed)
        schedule = replay(jobs, rules, keep_stints=True)
        ran_s, stints, events = Counter(), Counter(), []
        for stint in schedule.stints:
            assert len(set(stint.nodes)) == jobs.nodes[stint.job] and stint.start_s >= jobs.arrival_s[stint.job]
            ran_s[stint.job] += stint.end_s - stint.start_s
            stints[stint.job] += 1
            for node in stint.nodes:
                size = jobs.per_node[stint.job]
                events += [(stint.start_s, size, node), (stint.end_s, -size, node)]
        held = Counter()
        for _, change, node in sorted(events):
            held[node] += change
            assert held[node] <= rules.node_sizes[node], seed
        for job in np.flatnonzero(~schedule.rented):
            assert ran_s[job] == jobs.run_s[job] + (stints[job] - 1) * rules.checkpoint_s
        preemptions += schedule.preemptions
    assert preemptions > 100


def poisson_jobs(run_s, mean_gap_s, generator):
    count = len(run_s)
    ones, run_s = np.ones(count, np.int64), np.rint(run_s).astype(np.int64)
    arrival_s = np.rint(generator.exponential(mean_gap_s, count).cumsum()).astype(np.int64)
    return Arrivals(arrival_s=arrival_s, run_s=run_s, limit_s=run_s, nodes=ones, per_node=ones, user=ones, team=ones)


def erlang_b(servers, load):
    return load**servers / math.factorial(servers) / sum(load**k / math.factorial(k) for k in range(servers + 1))


@pytest.mark.parametrize(("sizes", "backfill"), [((1,), False), ((4, 2), True)])
def test_mean_wait_is_erlangs_for_exponential_runs(sizes, backfill):
    generator, servers, mean_s = np.random.default_rng(1), sum(sizes), 10_000
    jobs = poisson_jobs(generator.exponential(mean_s, 60_000), mean_s / (0.6 * servers), generator)
    blocked = erlang_b(servers, 0.6 * servers)
    waits = blocked / (1 - 0.6 * (1 - blocked))  # Erlang C
    wait_s = replay(jobs, Rules(node_sizes=sizes, backfill=backfill)).start_s - jobs.arrival_s
    assert (wait_s > 0).mean() == pytest.approx(waits, rel=0.05)
    assert wait_s.mean() == pytest.approx(waits * mean_s / (servers * 0.4), rel=0.08)


def test_mean_wait_is_pollaczek_khinchines_for_equal_runs():
    jobs = poisson_jobs(np.full(40_000, 6000), 10_000, np.random.default_rng(2))
    wait_s = replay(jobs, Rules(node_sizes=(1,))).start_s - jobs.arrival_s
    assert wait_s.mean() == pytest.approx(0.6 * 6000 / (2 * 0.4), rel=0.05)


def test_the_share_rented_at_once_is_erlangs_loss():
    generator = np.random.default_rng(3)
    jobs = poisson_jobs(generator.uniform(0, 20_000, 40_000), 10_000 / 3, generator)
    assert replay(jobs, Rules(node_sizes=(4,), rent_after_s=0)).rented.mean() == pytest.approx(erlang_b(4, 3), rel=0.05)


def test_backfill_lets_a_job_pass_only_if_the_head_is_not_delayed():
    jobs = arrivals((0, 100, 100, 1, 4), (1, 50, 50, 2, 4), (2, 10, 200, 1, 4), (3, 60, 90, 1, 4))
    assert replay(jobs, Rules(node_sizes=(4, 4))).start_s.tolist() == [0, 100, 150, 150]
    assert replay(jobs, Rules(node_sizes=(4, 4), backfill=True)).start_s.tolist() == [0, 100, 150, 3]


def test_a_gang_waits_while_free_accelerators_are_scattered():
    jobs = arrivals((0, 100, 100, 1, 3), (0, 80, 80, 1, 3), (1, 10, 10, 1, 2))
    assert replay(jobs, Rules(node_sizes=(4, 4))).start_s.tolist() == [0, 0, 80]


def test_a_team_takes_back_its_quota_and_the_borrower_pays_a_checkpoint():
    jobs = arrivals((0, 1000, 1000, 2, 4, 0, 0), (300, 100, 100, 1, 4, 1, 1))
    rules = Rules(node_sizes=(4, 4), order="quota", quotas=(4, 4), preempt=True, checkpoint_s=60)
    schedule = replay(jobs, rules)
    assert (schedule.start_s.tolist(), schedule.end_s.tolist()) == ([0, 300], [400 + 700 + 60, 400])


def test_fair_share_serves_the_lighter_team_first():
    jobs = arrivals((0, 3600, 3600, 1, 1, 0, 0), (1, 60, 60, 1, 1, 0, 0), (2, 60, 60, 1, 1, 1, 1))
    assert replay(jobs, Rules(node_sizes=(1,), order="fair-share")).start_s.tolist() == [0, 3660, 3600]
