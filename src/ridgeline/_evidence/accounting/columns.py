"""The columns of a job log, under sacct's headings and those of other exports."""

from ridgeline._base.tables import Column, Columns, measures

_GPU_HEADINGS = (
    "gpus", "num_gpus", "num_gpu", "gpu_num", "gpu_count", "n_gpus", "ngpus", "total_gpus", "num_chips", "chips",
    "num_accelerators", "nvidia.com/gpu", "amd.com/gpu", "alloc_gpus", "gpus_allocated",
)  # fmt: skip
_SUBMIT_HEADINGS = (
    "submit_time", "submitted", "submitted_at", "submitted_time", "submission", "submission_time", "time_submit",
    "arrival", "arrival_time", "created", "created_at", "creation_time", "creationTimestamp", "queued_at",
)  # fmt: skip
_START_HEADINGS = ("start_time", "started", "started_at", "time_start", "scheduled_time")
_END_HEADINGS = (
    "end_time",
    "ended",
    "ended_at",
    "time_end",
    "finish_time",
    "finished",
    "finished_at",
    "completionTime",
)
_LIMIT_HEADINGS = ("timelimit", "walltime_limit", "requested_time", "req_walltime", "max_runtime")

COLUMNS: Columns = {
    "job_id": Column(["JobID"], [["JobIDRaw", "id_job"], ["id", "job", "uid"]], label=True),
    "user": Column(
        ["username", "user_name"], [["user_id", "owner"]], label=True, defaulted=True, clue="user|login|submitter"
    ),
    "team": Column(
        ["Account"],
        [["project", "tenant", "namespace", "vc"], ["group", "department"]],
        label=True,
        defaulted=True,
        clue="team|account|project|group",
    ),
    "partition": Column([], [["queue", "pool", "node_pool"]], label=True),
    "state": Column(
        ["job_state"], [["status", "final_status", "phase"]], label=True, defaulted=True, clue="stat|outcome|result"
    ),
    "exit_code": Column(label=True),
    "submit": Column(_SUBMIT_HEADINGS, vague=["timestamp"], measure=measures.INSTANT, defaulted=True),
    "eligible": Column(["eligible_time", "time_eligible"], measure=measures.INSTANT),
    "start": Column(_START_HEADINGS, measure=measures.INSTANT, defaulted=True, unless=["wait_s"]),
    "wait_s": Column(["wait_time", "queue_time", "queue_wait", "queueing_delay"], measure=measures.SECONDS, label=True),
    "end": Column(_END_HEADINGS, [["deletion_time"]], measure=measures.INSTANT),
    "ElapsedRaw": Column(),
    "elapsed_s": Column(
        ["duration", "Elapsed", "runtime"], measure=measures.SECONDS, defaulted=True, unless=["ElapsedRaw", "end"]
    ),
    "TimelimitRaw": Column(),
    "time_limit_s": Column(
        _LIMIT_HEADINGS,
        [["limit", "activeDeadline"]],
        measure=measures.SECONDS,
        defaulted=True,
        unless=["TimelimitRaw"],
        clue="^(?!.*(name|id)$)",
    ),
    "accelerators": Column(
        _GPU_HEADINGS,
        [["gpu", "req_gpus", "gpus_requested", "requested_gpus", "gpu_request"]],
        defaulted=True,
        unless=["AllocTRES", "gpus_per_node"],
    ),
    "gpus_per_node": Column(["accelerators_per_node", "gpus_per_pod", "gpus_per_worker"]),
    "gpu_type": Column(
        ["gpu_model", "chip_type", "accelerator_type", "gpu_product", "gpu_spec"],
        label=True,
        defaulted=True,
        unless=["AllocTRES"],
        clue="(gpu|card|device|accelerator).*(type|model|name|kind)|sku",
    ),
    "nodes": Column(
        ["NNodes", "num_nodes", "node_num", "node_count"], [["AllocNodes"], ["pods", "workers"]], label=True
    ),
    "node_list": Column(["nodeName", "hosts"], [["node", "host", "hostname"]], label=True),
    "AllocTRES": Column(),
    "ReqTRES": Column(),
    "TRESUsageInMax": Column([], [["TRESUsageInTot"], ["TRESUsageInAve"]], label=True),
    "gpu_utilization_pct": Column(["gpu_util", "gpu_utilization", "max_gpu_util", "gpu_util_pct"], label=True),
}
