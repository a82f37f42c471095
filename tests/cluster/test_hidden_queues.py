"""Logs on which "buy nothing" would be wrong, and logs that are not what they seem."""

import json

import pytest
from cluster.logs import DAY, HOUR, job, sacct, stamp, write

import ridgeline

SIZE = {"nodes": 4, "per_node": 4}


def quiet(count=400, wait=0, run=600, **cells):
    """Over ten days."""
    times_s = range(0, 10 * DAY, 10 * DAY // count)
    return [job(at, at + wait, run, User=f"name{at % 7}", **cells) for at in times_s]


def alerted(result, words):
    return any(words in warning for warning in result.warnings)


def test_small_jobs_do_not_hide_the_wait_of_those_that_do_the_work(tmp_path):
    on = {"Partition": "big", "NodeList": "big1"}
    pairs = [job(day * DAY, day * DAY + wait, 5 * HOUR, 4, **on) for day in range(10) for wait in (0, 5 * HOUR)]
    result = ridgeline.cluster(sacct(tmp_path, quiet(1000, run=60, Partition="small", NodeList="small1") + pairs))
    assert result.wait_s.mean < 300
    assert result.trust.observed_weighted_wait_s > 2 * HOUR
    assert result.decision != "no-queue"


@pytest.mark.parametrize("start", ["None", "the end"])
def test_jobs_that_gave_up_are_a_queue(tmp_path, start):
    def gave_up(day):
        end = stamp((day + 2) * DAY)
        cells = {"State": "CANCELLED by 1", "End": end, "Start": end if start == "the end" else start}
        return job(day * DAY, None, 0, AllocTRES="", ReqTRES="gres/gpu=16,node=4") | cells

    result = ridgeline.cluster(sacct(tmp_path, quiet() + [gave_up(day) for day in range(6)]), **SIZE)
    assert (result.records.unserved.jobs, result.records.unserved.mean_wait_s) == (6, 2 * DAY)
    assert result.decision == "unknown"
    assert max(result.timeline.waiting_jobs) == 2
    assert "6 jobs of up to 16 GPUs never started" in result.verdict


@pytest.mark.parametrize(("eligible", "decision"), [(stamp(DAY), "unknown"), ("Unknown", "no-queue")])
def test_a_pending_job_waits_only_if_it_is_eligible(tmp_path, eligible, decision):
    pending = job(DAY, None, 0, State="PENDING", AllocTRES="", ReqTRES="gres/gpu=8", Eligible=eligible)
    assert ridgeline.cluster(sacct(tmp_path, quiet() + [pending] * 6), **SIZE).decision == decision


def test_a_table_in_which_nothing_waits_may_not_show_the_queue(tmp_path):
    rows = "".join(f"{each['Submit']},{each['Start']},600,1\n" for each in quiet())
    assert (
        ridgeline.cluster(write(tmp_path, f"created,startTime,duration_s,gpus\n{rows}"), **SIZE).decision == "unknown"
    )


def test_skewed_logs_get_an_alert(tmp_path):
    def answer(jobs):
        return ridgeline.cluster(sacct(tmp_path, jobs), **SIZE)

    assert alerted(answer(quiet(wait=9 * HOUR)), "different time zones")
    assert alerted(answer(quiet()[:80] + quiet()[-80:]), "No job came from 2025-03-04 to 2025-03-11")
    assert alerted(answer([each | {"User": "ann"} for each in quiet()]), "one user's")
    plain = answer(quiet())
    assert not any(alerted(plain, words) for words in ("time zones", "No job came", "one user's"))


def test_a_wait_stands_for_the_start_and_kubectls_none_is_empty(tmp_path):
    text = f"submit,queue_time_s,duration_s,gpus\n{stamp(0)},120,3600,2\n{stamp(9)},<none>,<none>,4\n"
    result = ridgeline.cluster(write(tmp_path, text))
    assert (result.accelerator_hours, result.wait_s.mean, result.records.never_started) == (2, 120, 1)


def test_an_unrelated_column_is_not_offered_as_the_start(tmp_path):
    text = f"job_id,class,user,state,submit,duration_s,time_limit_s,gpus,gpu_type\n1,a,ann,done,{stamp(0)},9,9,1,h100\n"
    assert not alerted(ridgeline.cluster(write(tmp_path, text)), "=class")
    assert alerted(ridgeline.cluster(write(tmp_path, text.replace("class", "stat_t"))), "start=stat_t")


def test_a_list_of_pods(tmp_path):
    def pod(uid, phase, gpus, start=None, end=None):
        containers = [{"resources": {"limits": {"nvidia.com/gpu": str(gpus), "cpu": "500m"}}}, {"name": "sidecar"}]
        status = {"phase": phase, "startTime": start and f"{stamp(start)}Z"}
        state = {"terminated": {"finishedAt": f"{stamp(end)}Z"}} if end else {"running": {}}
        return {
            "kind": "Pod",
            "metadata": {"uid": uid, "namespace": "vision", "creationTimestamp": f"{stamp(0)}Z"},
            "spec": {"containers": containers, "nodeName": "n1" if start else ""},
            "status": status | {"containerStatuses": [{"state": state}]},
        }

    items = [pod("a", "Succeeded", 2, HOUR, 5 * HOUR), pod("b", "Running", 4, 3 * HOUR), pod("c", "Pending", 8)]
    result = ridgeline.cluster(write(tmp_path, json.dumps({"apiVersion": "v1", "items": items, "kind": "List"})))
    assert (result.jobs, result.accelerator_hours, result.wait_s.mean) == (3, 2 * 4 + 4 * 2, 2 * HOUR)
    with pytest.raises(ridgeline.InputError, match="kubectl get pods"):
        ridgeline.cluster(write(tmp_path, json.dumps({"items": items})[:-9]))
