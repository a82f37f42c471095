"""The counting rules, and the ways in which logs and lists of nodes are written."""

import gzip
import json

import pytest
from cluster.logs import DAY, FIRST_S, HOUR, job, sacct, stamp, write

import ridgeline
from ridgeline._base import limits
from ridgeline._evidence.accounting.slurm_values import clock_s, expand_hosts, parse_gres, parse_tres

HEADER = "JobID|JobName|State|Submit|Start|Elapsed|AllocTRES"
FIRST = f"7|train|COMPLETED|{stamp(0)}|{stamp(60)}|1-02:00:00|cpu=2,gres/gpu:a100=2,gres/gpu=2,node=1"
SECOND = f"8_1|eval|CANCELLED by 42|{stamp(0)}|{stamp(180)}|30:00|gres/gpu:a100=3,gres/gpu:t4=1,gres/gpumem=9,node=2"
STEP = f"7.batch|batch|COMPLETED|{stamp(60)}|{stamp(60)}|1-02:00:00|gres/gpu=2,node=1"
CLEAN = f"{HEADER}\n{STEP}\n{FIRST}\n{SECOND}\n"


def totals(path, **flags):
    result = ridgeline.cluster(path, **flags)
    return result.jobs, result.accelerator_hours, result.wait_s.mean


def fixed_width(text, width=80):
    rows = [line.split("|") for line in text.splitlines()]
    rows.insert(1, ["-" * width] * len(rows[0]))
    cut = [[cell if len(cell) <= width else cell[: width - 1] + "+" for cell in row] for row in rows]
    return "".join(" ".join(cell.rjust(width) for cell in row) + " \n" for row in cut)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "|\n"),
        CLEAN.replace("|", "|#"),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "Welcome to the cluster | be nice\n\n" + CLEAN,
        CLEAN + CLEAN,
        CLEAN.replace("train", 'say "a|b'),
        CLEAN.replace("train", "one \\\n two\n\n three"),
        CLEAN.replace("T00:01:00", "T02:01:00+02:00"),
        "".join(",".join(f'"{cell}"' for cell in line.split("|")) + "\n" for line in CLEAN.splitlines()),
        CLEAN.replace("|", "\t"),
        fixed_width(CLEAN),
    ],
)
def test_sacct_counts_alike_however_it_is_saved(tmp_path, text):
    assert totals(write(tmp_path, text)) == (2, 2 * 26 + 4 * 0.5, 120)


def test_gzip_and_a_log_split_over_overlapping_files(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(CLEAN.encode()))
    write(tmp_path, f"{HEADER}\n{FIRST.replace('COMPLETED', 'RUNNING').replace('1-02', '02')}\n")
    assert totals(tmp_path) == (2, 54, 120)


def test_a_row_that_is_cut_short_is_reported(tmp_path):
    result = ridgeline.cluster(write(tmp_path, f"{HEADER}\n{FIRST[:30]}\n{SECOND}\n{FIRST[:20]}"))
    assert result.jobs == 1
    assert "left out 2 lines with no whole row, from line 2" in result.warnings[0]


def test_a_cut_count_of_gpus_is_not_guessed(tmp_path):
    text = f"JobID|Start|Elapsed|AllocTRES\n1|{stamp(0)}|01:00:00|cpu=1000,gres/gpu=16,node=2\n"
    result = ridgeline.cluster(write(tmp_path, fixed_width(text, 20)))
    assert (result.accelerator_jobs, result.accelerator_hours) == (None, None)
    assert any("cut off with a +" in warning for warning in result.warnings)


def test_a_requeued_job_is_one_job_with_the_hours_of_each_attempt(tmp_path):
    attempts = [job(0, 0, HOUR, 4, JobID=5, State="NODE_FAIL"), job(HOUR, 2 * HOUR, 2 * HOUR, 4, JobID=5)]
    others = [job(0, 0, HOUR, JobID=name) for name in ("6_1", "6_2", "7+0", "7+1", "9.0")]
    result = ridgeline.cluster(sacct(tmp_path, [*attempts, attempts[0], *others]))
    assert (result.jobs, result.accelerator_hours, result.records.attempts, result.records.steps) == (5, 16, 6, 1)


@pytest.mark.parametrize("new", [False, True])
def test_json_of_old_and_new_releases(tmp_path, new):
    def record(number, state, start_s, steps=()):
        limit = {"set": True, "infinite": False, "number": 120} if new else 120
        gpus = [{"type": "gres", "name": "gpu", "count": 2}, {"type": "cpu", "name": None, "count": 8}]
        times = {"submission": FIRST_S, "start": start_s, "end": 0, "elapsed": HOUR * bool(start_s), "limit": limit}
        tres = {"allocated": gpus if start_s else [], "requested": gpus}
        return {
            "job_id": number,
            "time": times,
            "state": {"current": [state] if new else state},
            "tres": tres,
            "steps": steps,
        }

    idle = [{"tres": {"requested": {"max": [{"type": "gres", "name": "gpuutil", "count": 0}]}}}]
    jobs = [record(1, "NODE_FAIL", FIRST_S + 30, idle), record(2, "PENDING", 0)]
    result = ridgeline.cluster(write(tmp_path, json.dumps({"meta": {}, "jobs": jobs})))
    assert (result.jobs, result.accelerator_hours, result.wait_s.mean, result.records.never_started) == (2, 2, 30, 1)
    assert (result.accounts.time_limits.median, result.accounts.unused[0].accelerator_hours) == (0.5, 2)


@pytest.mark.parametrize(
    "text",
    [
        f"job_id,submit,start,end,gpus\nrun.1,{stamp(0)},{stamp(60)},{stamp(3660)},2\n",
        f"id;Submit time;Start time;Duration (min);GPU count\n1;{FIRST_S};{FIRST_S + 60};60;2\n",
        f"submit_time,start_time,duration_s,num_gpus\n{FIRST_S}000,{FIRST_S + 60}000,3600,2\n",
        "submit,start,duration_s,nodes,gpus_per_node\n0,60,3600,2,1\n",
        json.dumps({"id": 1, "created_at": stamp(0), "started_at": stamp(60), "finished_at": stamp(3660), "gpus": 2}),
        f"namespace,creationTimestamp,startTime,completionTime,nvidia.com/gpu\nml,{stamp(0)}Z,{stamp(60)}Z,{stamp(3660)}Z,2\n",
    ],
)
def test_plain_tables(tmp_path, text):
    assert totals(write(tmp_path, text)) == (1, 2, 60)


def test_a_column_is_mapped_by_hand(tmp_path):
    path = sacct(tmp_path, [job(0, 0, HOUR, QOS="high")])
    assert ridgeline.cluster(path, column="team=QOS").accounts.by_team[0].name == "high"


def test_bare_microseconds_are_recognized_and_said_to_be(tmp_path):
    path = write(tmp_path, f"submit_time,duration_s,gpus\n5000000,3600,1\n{20 * DAY}000000,3600,1\n")
    result = ridgeline.cluster(path)
    assert result.period_s == (5, 20 * DAY)
    assert "is read in us" in result.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "NODELIST|PARTITION|GRES\ng1|a*|gpu:h100:4(S:0,1)\ng1|b|gpu:h100:4(S:0,1)\ng2|a*|nic:1,gpu:h100:8\nc1|a*|(null)\n",
        "g1   gpu:h100:4(S:2,7),vis:no_consume:1   gpu:h100:1(IDX:0)  mixed\ng2  gpu:h100:8  gpu:h100:0  idle\n",
        "PARTITION AVAIL NODES GRES NODELIST\na* up 1 gpu:h100:4 g1\na* up 1 gpu:h100:8 g[2]\n",
        "NodeName=g1 Arch=x86\n  Gres=gpu:h100:4(S:0)\n  AllocTRES=gres/gpu=1\n\nNodeName=g2\n  Gres=gpu:h100:8\n\n",
        json.dumps({"nodes": [{"name": "g1", "gres": "gpu:h100:4"}, {"name": "g2", "gres": "gpu:h100:8"}]}),
    ],
)
def test_lists_of_nodes(tmp_path, text):
    result = ridgeline.cluster(write(tmp_path, text))
    assert [(pool.nodes, pool.accelerators, pool.gpu_type) for pool in result.pools] == [(2, 12, "h100")]
    assert result.accelerator_hours is None


def test_slurms_values():
    assert expand_hosts("r[1-2]n[08-09],big") == ["r1n08", "r1n09", "r2n08", "r2n09", "big"]
    assert expand_hosts("n[1-999999999]") == expand_hosts("n[1-3,5+") == expand_hosts("None assigned") == []
    assert [clock_s(text) for text in ("2-01:00:05", "10:05", "1-12:30", "90")] == [176405, 605, 131400, None]
    assert parse_gres("gpu:a100_3g.20gb:2(S:0),gpu:4090:1,gpu:3,shard:8") == {"a100_3g.20gb": 2, "4090": 1, "": 3}
    assert parse_tres("gres/gpumem=80,gres/gpuutil=99").accelerators == 0


@pytest.mark.parametrize(
    ("record", "count", "word"),
    [
        (job(0, 0, 900 * DAY, State="RUNNING", End="Unknown"), "stale", "stale"),
        (job(0, 500, -100, ElapsedRaw=""), "ends_before_start", "ending before the start"),
        (job(500, 0, 100), "starts_before_submit", "starting before submission"),
        (job(0, None, 0, AllocTRES="", ReqTRES="gres/gpu=8", State="PENDING"), "never_started", "never started"),
        (job(0, 0, 100, AllocTRES="gres/gpu:a100_1g.10gb=1,gres/gpu=1"), "mig", "MIG"),
        (job(0, 0, 100, Submit="1970-01-01T00:00:00"), "far_in_time", "that far from the others"),
    ],
)
def test_odd_records_are_counted_and_reported(tmp_path, record, count, word):
    result = ridgeline.cluster(sacct(tmp_path, [job(0, 10, HOUR), job(9, 19, HOUR), record]), nodes=1, per_node=4)
    assert (result.jobs, getattr(result.records, count)) == (3, 1)
    assert any(word in warning for warning in result.warnings)


def test_a_job_larger_than_the_cluster_is_counted_and_reported(tmp_path):
    result = ridgeline.cluster(sacct(tmp_path, [job(0, 0, HOUR), job(0, 0, HOUR, 16, 2)]), nodes=1, per_node=8)
    assert (result.accelerator_hours, result.replays[0].jobs, result.replays[0].too_large_jobs) == (17, 1, 1)
    assert any("1 job larger than the cluster" in warning for warning in result.warnings)


def test_a_cluster_that_does_not_account_for_gpus_has_no_zero_use(tmp_path):
    result = ridgeline.cluster(sacct(tmp_path, [job(0, 0, HOUR, gpus=0)]))
    assert result.accelerator_hours is None
    assert "AccountingStorageTRES" in result.warnings[0]


@pytest.mark.parametrize(
    ("without", "hours", "wait_s"),
    [(["Submit"], 2, None), (["Start", "End"], 2, None), (["AllocTRES"], None, None), (["ElapsedRaw", "End"], None, 5)],
)
def test_a_missing_column_is_named_and_the_rest_is_answered(tmp_path, without, hours, wait_s):
    result = ridgeline.cluster(sacct(tmp_path, [job(0, 5, HOUR, 2)], without=without))
    assert (result.jobs, result.accelerator_hours, result.wait_s.mean) == (1, hours, wait_s)
    assert f"Add {without[0]} to the fields of `sacct" in result.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty. To write a log, run: TZ=UTC sacct"),
        ("Dear diary\nnothing happened\n", "is not a job log"),
        (CLEAN.replace(stamp(180), "teatime"), "line 4, column Start: 'teatime' is not a date"),
        ("submit,duration_s,gpus\n0,5,-1\n", "line 2, column gpus"),
        ('{"meta": {}, "jobs": [{"job_id": 1', "is not whole JSON"),
        ('{"meta": {}, "jobs": [{"job_id": 1}]}', "job 1 is not as `sacct --json` writes it"),
        ("PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\ngpu* up infinite 2 idle g[1-2]\n", "Run: sinfo"),
    ],
)
def test_bad_files_get_a_message(cli, tmp_path, text, message):
    run = cli("cluster", write(tmp_path, text))
    assert run.code == 2 and message in run.stderr


def test_the_limit_on_jobs_is_stated(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CLUSTER_JOBS", 1)
    assert "the limit is 1 jobs" in cli("cluster", write(tmp_path, CLEAN)).stderr


def test_a_tables_doubtful_values_and_unread_columns_are_named(tmp_path):
    text = "submit,start,duration_s,gpus,gpu_util,time_limit,pi_team\n0,5,3600,1,0.9,48:00,a\n9,9,3600,1,0.01,4:00,b\n"
    result = ridgeline.cluster(write(tmp_path, text))
    assert result.accounts.unused[0].share == 0.5
    for words in ("1 is read as 100%", "read as minutes and seconds", "did not read pi_team"):
        assert words in " ".join(result.warnings)


def test_a_column_of_sacct_that_is_mapped_by_hand_is_shown(tmp_path):
    (table,) = ridgeline.cluster(sacct(tmp_path, [job(0, 0, HOUR, QOS="high")]), column={"team": "QOS"}).tables
    assert (table.rows, [each.heading for each in table.columns if each.by_hand]) == (1, ["QOS"])


@pytest.mark.parametrize(
    "text",
    [
        "JobID | ElapsedRaw | AllocTRES\n1|3600|gres/gpu=2\n",
        "JobID|ElapsedRaw|AllocTRES\n|s|\n---|---|---\n1|3600|gres/gpu=2\nTotal|3600|\n",
        "JobID ElapsedRaw  AllocTRES\n----- ---------- ----------\n    1       3600 gres/gpu=2\n".replace(
            " ", "\u00a0"
        ),
    ],
)
def test_sacct_that_was_pasted_or_tidied_by_hand(tmp_path, text):
    result = ridgeline.cluster(write(tmp_path, text))
    assert (result.jobs, result.accelerator_hours) == (1, 2)


@pytest.mark.parametrize("separator", ",;|")
def test_a_list_of_nodes_that_a_spreadsheet_saved(tmp_path, separator):
    text = '"NODELIST"|"PARTITION"|"GRES"\n"g[1,3]"|"gpu"|"gpu:h100:4(S:0,1)"\n'.replace("|", separator)
    assert ridgeline.cluster(write(tmp_path, text)).accelerators == 8


def test_a_job_with_no_count_of_gpus_is_not_passed_over_in_silence(tmp_path):
    result = ridgeline.cluster(write(tmp_path, "name,submit,start,end,gpus\na,0,10,3610,4\nb,0,10,3610,n/a\n"))
    said = " ".join(result.warnings)
    assert result.accelerator_hours == 4 and "gpus has no number for 1 job that started, from line 3" in said
    assert "did not read name" not in said
