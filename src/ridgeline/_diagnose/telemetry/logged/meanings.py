"""What each kind of stated fault means, and how likely it is to be the cause of the others."""

from dataclasses import dataclass
from enum import IntEnum

from ridgeline._diagnose.telemetry.logged.memory import NEED_LESS
from ridgeline._evidence.telemetry.job_log.signs import FaultKind


class Blame(IntEnum):
    """Between files, whose lines have no common order, the lowest is the cause."""

    OWN = 1  # the process or its machine is at fault
    RAISED = 2
    KILLED = 3
    NETWORK = 4  # also what peers see of a rank that died
    WAITED = 5
    SCHEDULER = 6
    VAGUE = 7  # a failure, with the cause stated elsewhere or nowhere
    ECHO = 8


@dataclass(frozen=True)
class Meaning:
    code: str
    blame: Blame
    message: str  # {who} is the job or its ranks, and {quote} the log's own words
    advice: str


_MEMORY, _FAILED, _RDMA = "out-of-memory", "job-failed", "rdma-error"
_DRAIN = "Run dmesg -T | grep NVRM on that node, drain it, and run dcgmi diag -r 3."
_ELSEWHERE = "The cause is not in these lines. Give the standard error of every rank and node, and dmesg."
_RESUME = "Resume from the last checkpoint. ridgeline train gives the interval that loses least."
_WHERE_IT_STANDS = (
    "py-spy dump --pid PID shows where each process stands. Check dmesg for XIDs and for a stalled mount."
)
MEANINGS: dict[FaultKind, Meaning] = {
    "gpu-memory": Meaning(_MEMORY, Blame.OWN, "{who} ran out of GPU memory.", NEED_LESS),
    "context-too-long": Meaning(_MEMORY, Blame.OWN, "The engine could not start: {quote}.", "Lower --max-model-len."),
    "no-room-for-cache": Meaning(
        _MEMORY,
        Blame.OWN,
        "The engine could not start: the weights and activations leave no memory for a KV cache.",
        "Use more GPUs or quantized weights, or raise --gpu-memory-utilization (SGLang's --mem-fraction-static). A "
        "lower --max-model-len or --max-num-batched-tokens needs less. ridgeline serve shows what fits.",
    ),
    "gpu-taken": Meaning(
        _MEMORY,
        Blame.OWN,
        "The engine could not start: some of the GPU's memory was already taken.",
        "Find the other process with nvidia-smi, often an earlier server. To share the GPU, lower "
        "--gpu-memory-utilization (SGLang's --mem-fraction-static).",
    ),
    "host-memory": Meaning(
        _MEMORY,
        Blame.OWN,
        "{who} ran out of host memory, not the GPU's.",
        "Ask for more (--mem in Slurm, the pod's limit), or need less: fewer loader workers, less offload, and no "
        "whole copy of the model or the data in each rank.",
    ),
    "shared-memory": Meaning(
        _MEMORY,
        Blame.OWN,
        "{who} ran out of shared memory in /dev/shm.",
        "Give the container more: --shm-size or --ipc=host in Docker, an emptyDir with medium Memory in Kubernetes.",
    ),
    "cache-flushes": Meaning(
        "memory-pressure",
        Blame.ECHO,
        "GPU memory is so full that the allocator flushes its cache, which stalls every rank.",
        "Lower the micro-batch, or DeepSpeed's stage3_max_live_parameters and stage3_prefetch_bucket_size. "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True may be enough.",
    ),
    "gpu-lost": Meaning("xid-error", Blame.OWN, "A GPU or its link has failed: {quote}.", _DRAIN),
    "gpu-ecc": Meaning("ecc-error", Blame.OWN, "{who} hit an uncorrectable error in GPU memory.", _DRAIN),
    "kernel-fault": Meaning(
        _FAILED,
        Blame.OWN,
        "{who} failed in a GPU kernel: {quote}.",
        "Rerun with CUDA_LAUNCH_BLOCKING=1, so that the traceback names the kernel; an index out of range is the "
        "usual cause. If it keeps to one GPU, check dmesg for XIDs.",
    ),
    "disk-full": Meaning(
        _FAILED,
        Blame.OWN,
        "{who} ran out of disk space.",
        "Free space or keep fewer checkpoints. Check df on the output folder, the caches, /tmp and /dev/shm.",
    ),
    "exception": Meaning(_FAILED, Blame.RAISED, "{who} failed with {quote}.", "Read the traceback above that line."),
    "fatal": Meaning(_FAILED, Blame.RAISED, "{who} stopped on an error: {quote}.", "Read the lines around that one."),
    "killed": Meaning(
        _FAILED,
        Blame.KILLED,
        "{who} was killed with SIGKILL, most often for want of host memory.",
        "dmesg -T | grep -i 'killed process' on that node confirms it. Then ask for more memory, or use fewer loader "
        "workers and less offload.",
    ),
    "crashed": Meaning(
        _FAILED,
        Blame.KILLED,
        "{who} crashed in native code.",
        "Rerun with PYTHONFAULTHANDLER=1 for the Python stack. Look for an extension built for another PyTorch or "
        "CUDA; a bus error (-7) is usually a full /dev/shm.",
    ),
    "rdma-retries": Meaning(
        _RDMA,
        Blame.NETWORK,
        "An RDMA transfer got no answer from its peer (error 12, retries exceeded).",
        "If it fails from the start, the NICs cannot reach each other: on RoCE check NCCL_IB_GID_INDEX against "
        "show_gids, then NCCL_IB_HCA, and test with ib_write_bw. If it fails mid-run, see whether the peer died "
        "first; else look for a flapping link, and raise NCCL_IB_TIMEOUT.",
    ),
    "rdma-registration": Meaning(
        _RDMA,
        Blame.NETWORK,
        "NCCL could not register memory for RDMA.",
        "Locked memory must be unlimited inside the job: check ulimit -l there, or pass --ulimit memlock=-1 to "
        "Docker. If it is, check the nvidia-peermem module.",
    ),
    "rdma-connection": Meaning(
        _RDMA,
        Blame.NETWORK,
        "NCCL could not open an RDMA connection.",
        "On RoCE check NCCL_IB_GID_INDEX against show_gids. Keep NCCL_IB_HCA to ports that are up and on one fabric.",
    ),
    "rdma-transfer": Meaning(
        _RDMA,
        Blame.NETWORK,
        "An RDMA transfer failed.",
        "Status 5 only follows another error, so read the peer's log. Otherwise test the pair with ib_write_bw, and "
        "check that ACS is off and nvidia-peermem loaded.",
    ),
    "rdma-port": Meaning(
        _RDMA,
        Blame.NETWORK,
        "An RDMA adapter reported an error.",
        "Check ibstat and the port's error counters on that node. A port that goes down needs its cable looked at.",
    ),
    "timeout": Meaning("hang", Blame.WAITED, "The job hung in a collective.", _WHERE_IT_STANDS),
    "mismatch": Meaning(
        "hang",
        Blame.RAISED,
        "The ranks are out of step: they called different collectives.",
        "Look for a branch on rank or on data before the call in the traceback.",
    ),
    "stuck-watchdog": Meaning(
        "hang", Blame.WAITED, "{who} hung so that even NCCL's watchdog stood still.", _WHERE_IT_STANDS
    ),
    "stuck-engine": Meaning("hang", Blame.WAITED, "The engine hung in an iteration.", _WHERE_IT_STANDS),
    "rendezvous": Meaning(
        "hang",
        Blame.WAITED,
        "The job hung while its ranks were meeting: some never arrived.",
        "Check that every node started, with the same world size, and can reach MASTER_ADDR and its port. Rank 0 may "
        "also still be preparing data.",
    ),
    "node-failure": Meaning(_FAILED, Blame.OWN, "Slurm ended the job because a node failed.", _RESUME),
    "time-limit": Meaning(_FAILED, Blame.SCHEDULER, "The scheduler ended the job at its time limit.", _RESUME),
    "preempted": Meaning(_FAILED, Blame.SCHEDULER, "Slurm preempted or requeued the job.", _RESUME),
    "evicted": Meaning(
        _FAILED, Blame.OWN, "Kubernetes evicted the pod: {quote}.", "Request as much of that resource as the pod uses."
    ),
    "stopped": Meaning(
        _FAILED,
        Blame.VAGUE,
        "The job was stopped from outside.",
        "Someone cancelled it, its terminal closed, or its launcher ended it after a failure on another node.",
    ),
    "nccl-error": Meaning(
        _FAILED, Blame.VAGUE, "{who} failed in NCCL: {quote}.", "Rerun with NCCL_DEBUG=INFO, whose first WARN says why."
    ),
    "engine-start": Meaning(_FAILED, Blame.VAGUE, "The engine could not start.", _ELSEWHERE),
    "engine-died": Meaning(_FAILED, Blame.VAGUE, "The engine died.", _ELSEWHERE),
    "peer-lost": Meaning(_FAILED, Blame.VAGUE, "{who} lost a peer, which had probably died first.", _ELSEWHERE),
    "exit": Meaning(_FAILED, Blame.ECHO, "The job failed, and these lines do not say why.", _ELSEWHERE),
    "traceback": Meaning(_FAILED, Blame.ECHO, "The log ends in a traceback.", "Read it from that line."),
    "last-words": Meaning(
        _FAILED, Blame.ECHO, "The log ends in an error: {quote}.", "See whether the job still runs, or how it exited."
    ),
    "generated-code": Meaning(
        _FAILED,
        Blame.ECHO,
        "The log ends in an exception of generated code, as a sandbox prints, so the job may still run: {quote}.",
        "See whether the job still runs, or how it exited.",
    ),
    "not-finite": Meaning(
        "not-finite",
        Blame.ECHO,
        "The job has stopped learning: its loss or its gradients are no longer finite.",
        "Stop it, and resume from a checkpoint before that line. Use bf16 in place of fp16 or a lower learning rate, "
        "and look for a batch whose labels are all masked.",
    ),
}
