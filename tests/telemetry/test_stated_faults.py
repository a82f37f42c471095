"""Logs that state their fault, behind every launcher's prefix; and healthy logs that only mention one."""

import gzip
import json
import random

import pytest
from telemetry.job_logs import (
    RETRIES,
    bar,
    dump_signal,
    launcher,
    loop,
    nccl_info,
    out_of_memory,
    raised,
    ranks,
    timeout,
)
from telemetry.recordings import megatron, nccl

from ridgeline._base import limits
from ridgeline._base.secrets import redacted
from ridgeline._evidence.telemetry import formats
from ridgeline._evidence.telemetry.job_log import scan
from ridgeline._evidence.telemetry.job_log.signs import SIGNS

PREFIXES = {
    "plain": lambda line: line,
    "srun": lambda line: f" 3: {line}",
    "torchrun": lambda line: f"[default2]:{line}",
    "mpirun": lambda line: f"[1,2]<stderr>:{line}",
    "pdsh": lambda line: f"gpu-node: {line}",
    "ray": lambda line: f"\x1b[36m(RayTrainWorker pid=812, ip=192.0.2.4)\x1b[0m {line}",
    "vllm": lambda line: f"(EngineCore_DP0 pid=9) ERROR 03-01 10:00:00 [core.py:708] {line}",
    "kubelet": lambda line: f"2025-03-01T10:00:00.123456789Z stderr F {line}",
    "kubectl": lambda line: f"[pod/trainer-0/main] {line}",
    "compose": lambda line: f"trainer  | {line}",
    "journal": lambda line: f"Mar  1 10:00:00 gpubox python[812]: {line}",
    "docker": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
    "after a bar": lambda line: f" 40%|####  | 4/10 [00:08<00:12,  2.00s/it]\r\x1b[31m{line}\x1b[0m",
}
FAILURES = [
    (raised(out_of_memory()), "out-of-memory", "real lack"),
    (raised("RuntimeError: CUDA error: out of memory"), "out-of-memory", "GPU memory"),
    (
        raised("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."),
        "out-of-memory",
        "",
    ),
    ("ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory\n", "out-of-memory", "GPU"),
    ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n", "out-of-memory", "host memory"),
    ("Memory cgroup out of memory: Killed process 812 (python)\n", "out-of-memory", "host memory"),
    (
        raised("ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."),
        "out-of-memory",
        "host memory",
    ),
    (
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory\n",
        "out-of-memory",
        "/dev/shm",
    ),
    (
        raised(
            "ValueError: The model's max seq len (32768) is larger than the maximum number of tokens that can be "
            "stored in KV cache (9000)."
        ),
        "out-of-memory",
        "--max-model-len to 9000",
    ),
    (
        raised("ValueError: Free memory on device cuda:0 (7.3/80.0 GiB) on startup is less than desired GPU memory"),
        "out-of-memory",
        "already taken",
    ),
    (raised("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."), "out-of-memory", "KV"),
    (
        "EngineCore failed to start.\n"
        + raised("ValueError: Total number of attention heads (28) must be divisible by tensor parallel size (8).")
        + raised("RuntimeError: Engine core initialization failed. See root cause above."),
        "job-failed",
        "could not start: ValueError: Total number",
    ),
    (raised("KeyError: 'labels'") + launcher(), "job-failed", "KeyError: 'labels'"),
    (raised("AssertionError"), "job-failed", "AssertionError"),
    (raised("RuntimeError: CUDA error: device-side assert triggered", 1), "job-failed", "Rank 1 failed in a GPU"),
    (raised("OSError: [Errno 28] No space left on device"), "job-failed", "disk space"),
    (raised("RuntimeError: CUDA error: uncorrectable ECC error encountered"), "ecc-error", "uncorrectable"),
    (launcher(-9), "job-failed", "Local rank 2 was killed"),
    (launcher(-11), "job-failed", "crashed"),
    (launcher(1), "job-failed", "do not say why"),
    ("run.sh: line 4:  812 Killed     python train.py\n", "job-failed", "SIGKILL"),
    (
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-03-01T10:00:00 DUE TO TIME LIMIT ***\n",
        "job-failed",
        "time",
    ),
    (RETRIES, "rdma-error", "error 12"),
    (RETRIES.replace("status=12", "status=IBV_WC_RETRY_EXC_ERR(12)"), "rdma-error", "error 12"),
    (RETRIES.replace("status=12", "error 4,"), "rdma-error", "transfer failed"),
    (
        "n1:1:2 [0] misc/ibvwrap.cc:278 NCCL WARN Call to ibv_reg_mr_iova2 failed with error 12\n",
        "rdma-error",
        "ulimit",
    ),
    (ranks(3) + timeout(0) + timeout(1), "hang", "rank 2 seemingly never joined"),
    (
        raised(
            "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 1/2 clients joined."
        ),
        "hang",
        "never arrived",
    ),
    (raised("RuntimeError: [Rank 0]: Ranks 2, 3 failed to pass monitoredBarrier in 9 ms", 0), "hang", "ranks 2 and 3"),
    ("Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error\n", "xid-error", "has failed"),
    ("=>> PBS: job killed: walltime 3650 exceeded limit 3600\n", "job-failed", "time limit"),
    ("=>> PBS: job killed: vmem 9000 exceeded limit 8000\n", "out-of-memory", "host memory"),
    ("TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.\n", "out-of-memory", "host memory"),
    (
        "TERM_RUNLIMIT: job killed after reaching LSF run time limit.\nExited with exit code 140.\n",
        "job-failed",
        "time",
    ),
    ("slurmstepd: error: Exceeded job memory limit\n", "out-of-memory", "host memory"),
    ("Message: The node was low on resource: ephemeral-storage.\n", "job-failed", "evicted"),
    ("      Reason:       Error\n      Exit Code:    137\n", "job-failed", "SIGKILL"),
    ("run.sh: line 4:  812 Bus error               (core dumped) python train.py\n", "job-failed", "crashed"),
    ("Illegal instruction (core dumped)\n", "job-failed", "crashed"),
    ("srun: error: n3: task 5: Floating point exception\n", "job-failed", "crashed"),
    ("run.sh: line 4:  812 Aborted                 (core dumped) python train.py\n", "job-failed", "do not say why"),
    ("srun: error: n3: tasks 0-7: Terminated\n", "job-failed", "from outside"),
    ("F0301 10:00:00.1 12 executable.cc:77] Check failed: status.ok()\n", "job-failed", "status.ok()"),
    ("ggml.c:100: GGML_ASSERT(ne0 == 1) failed\n", "job-failed", "ne0 == 1"),
    ("train.py: error: unrecognized arguments: --foo\n", "job-failed", "--foo"),
    ("python: can't open file '/work/train.py': [Errno 2] No such file or directory\n", "job-failed", "train.py"),
    ("HW Exception by GPU node-4 (Agent handle: 0x1e) reason :GPU Hang\n", "job-failed", "GPU Hang"),
    ("Process group watchdog thread terminated with exception: CUDA error: misaligned\n", "job-failed", "GPU kernel"),
    (raised("XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Barrier_id: a"), "hang", "never arrived"),
]
MENTIONS = [
    "Tip: if you see CUDA out of memory, lower the batch size",
    "args: ddp_timeout=1800, skip_oom=True, on_error='RuntimeError: CUDA out of memory', max_restarts=0",
    f"INFO Received request 4: prompt: 'Why do I get {out_of_memory()}?'",
    json.dumps({"text": out_of_memory() + timeout(1)}),
    "+ grep -q 'Watchdog caught collective operation timeout: WorkNCCL' old.log",
    "Retrying after ConnectionError: the hub is busy",
    "WARNING 03-01 10:00:00 [cuda.py:39] ImportError: no flash_attn, so falling back",
    "    ValueError: if the mask is empty",
    "except RuntimeError:",
    "Reconstruction Error: 0.031",
    "Mean Absolute Error: 0.4",
    "MeanAbsoluteError: 0.31",
    "      Reason:       Completed\n      Exit Code:    0",
    "wandb: Network error (ConnectionError), entering retry loop.",
    "INFO logging at level ERROR for urllib3",
    "oom_kill 0",
    "Killed 2 idle workers",
    "[rank0]:[W301 10:00:00.0 ProcessGroupNCCL.cpp:1496] Warning: destroy_process_group() was not called",
    "[rank0]:[I301 ProcessGroupNCCL.cpp:9] NCCL Work update periodically: last enqueued NCCL work: 7, last completed",
    "n1:1:2 [0] NCCL INFO NET/Plugin : No plugin found (libnccl-net.so), using internal implementation",
    "n1:1:2 [0] transport/net_ib.cc:100 NCCL WARN NET/IB : mlx5_0:1 Got async event : client reregistration",
    "INFO Free memory on device (78.5/79.1 GiB) on startup. Desired GPU memory utilization is (0.9, 71.2 GiB).",
    "Exception ignored in: <function Pool.__del__>\n" + raised("AttributeError: 'NoneType' object has no 'dumps'"),
    "--- Logging error ---\n" + raised("ValueError: I/O operation on closed file."),
    "".join(f"[rank0]:W0301 10:00:00.1 9 convert_frame.py:1] {line}\n" for line in raised("KeyError: 1").splitlines()),
]


def alarms(findings):
    return {code: finding.severity for code, finding in findings.items() if finding.severity != "note"}


@pytest.mark.parametrize("prefix", PREFIXES)
def test_each_failure_is_named_behind_any_prefix(find, prefix):
    for text, code, words in FAILURES:
        findings = find("".join(PREFIXES[prefix](line) + "\n" for line in text.splitlines()))
        assert alarms(findings) == {code: "critical"}, text
        assert words in findings[code].message + findings[code].advice, text


def test_a_log_pasted_from_a_web_page_reads_the_same(find):
    for text, code, words in FAILURES:
        finding = find(text.replace(" ", "\N{NO-BREAK SPACE}"))[code]
        assert words in finding.message + finding.advice, text


@pytest.mark.parametrize("mention", MENTIONS)
def test_a_mention_is_no_alarm_even_at_the_end_of_a_log(find, mention):
    assert not find(f"{loop()}{mention}\n")


def test_faults_are_found_whatever_else_the_file_holds(find):
    assert "hang" in find(megatron() + timeout(1))
    assert "rdma-error" in find("# nThread 1 nGpus 1 minBytes 8\n" + RETRIES)  # nccl-tests, before its first row


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (out_of_memory(), "real lack: tensors fill 96%"),
        (out_of_memory(asked="256.00 MiB", free="100.00 MiB"), "real lack"),  # though more than that is cached
        (out_of_memory(allocated=60, unused="16.50 GiB"), "fragmentation: 16.5 GiB"),
        (out_of_memory(asked="30.00 GiB", allocated=68, unused="8.00 GiB"), "real lack"),
        (out_of_memory(asked="512.00 GiB", allocated=9), "larger than the whole GPU"),
        (out_of_memory(process=20.1, allocated=19, others="Process 7 has 58.00 GiB memory in use. "), "hold 58 GiB"),
        (out_of_memory(allocated=30), "47.5 GiB outside"),
        (out_of_memory().replace("Including non-PyTorch memory, this process", "Process 9"), "real lack"),
        (
            "RuntimeError: CUDA out of memory. Tried to allocate 1.00 GiB (GPU 0; 15.78 GiB total capacity; 9.00 GiB "
            "already allocated; 500.00 MiB free; 14.00 GiB reserved in total by PyTorch)",
            "fragmentation: 5 GiB",
        ),
    ],
)
def test_why_memory_ran_out(find, message, words):
    finding = find(raised(message))["out-of-memory"]
    assert words in finding.message
    assert ("expandable_segments" in finding.advice) == ("fragmentation" in words)


OLD_TIMEOUT = (
    "[E ProcessGroupNCCL.cpp:587] [Rank {}] Watchdog caught collective operation timeout: WorkNCCL(OpType=BROADCAST, "
    "Timeout(ms)=1800000) ran for 1800123 milliseconds before timing out.\n"
)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            [timeout(1) + timeout(2) + dump_signal(0, 89, 89)],
            "ranks 1 and 2 waited in ALLREDUCE 90, which rank 0 never",
        ),
        ([timeout(0), timeout(1), timeout(3)], "rank 2 seemingly never joined"),
        ([ranks(3) + timeout(0) + timeout(1) + dump_signal(2, 92, 89)], "every rank had joined"),
        ([timeout(0) + timeout(1, operation="BROADCAST") + timeout(2)], "rank 1 out of step: rank 1 called BROADCAST"),
        ([timeout(0) + timeout(1) + timeout(2, size=7)], "rank 2 called ALLREDUCE 90 on 7 elements"),
        ([timeout(0, sequence=91) + timeout(1) + timeout(2)], "rank 0 out of step"),
        ([ranks(2) + timeout(0, operation="ALLTOALL", size=3) + timeout(1, operation="ALLTOALL")], "every rank had"),
        (
            [ranks(4) + timeout(0, group="1") + timeout(2, 7, group="2", local=0) + timeout(3, 7, group="2", local=1)],
            "rank 1 seemingly never joined",
        ),
        ([OLD_TIMEOUT.format(1) + OLD_TIMEOUT.format(2)], "waited in BROADCAST, which rank 0"),
        ([ranks(64) + timeout(8) + timeout(9)], "The job hung: ranks 8 and 9 waited in ALLREDUCE 90."),
        ([timeout(0) + timeout(1)], "The job hung: ranks 0 and 1 waited in ALLREDUCE 90."),
        ([ranks(2) + timeout(1).replace("out.\n", "out. [repeated 2x across cluster]\n")], "in ALLREDUCE 90."),
    ],
)
def test_who_keeps_a_collective_waiting(find, files, words):
    assert words in find(*files)["hang"].message


def test_the_cause_comes_before_its_echoes(find):
    died, waited = raised(out_of_memory(), 2), timeout(0) + timeout(1) + launcher(-6)
    for files in ([died + RETRIES + waited], [waited, RETRIES, died]):
        findings = find(*files)
        assert next(iter(findings)) == "out-of-memory"
        assert alarms(findings) == {"out-of-memory": "critical", "rdma-error": "warning", "hang": "warning"}
    assert alarms(find(RETRIES + waited)) == {"rdma-error": "critical", "hang": "warning"}
    assert alarms(find(timeout(1) + RETRIES + raised("ValueError: no", 1))) == {
        "hang": "critical",
        "rdma-error": "warning",
    }
    lost = raised("RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.1]:1", 0)
    assert "Rank 1 failed with KeyError" in find(lost + raised("KeyError: 3", 1) + launcher())["job-failed"].message
    assert "SIGKILL" in find(lost + launcher(-9))["job-failed"].message


def test_an_exception_that_was_handled_is_not_the_cause(find):
    handled = raised("ImportError: no apex")
    assert alarms(find(handled + loop())) == {}
    assert alarms(find(handled + "loading\n" * 300)) == {}
    assert alarms(find(handled + timeout(1))) == {"hang": "critical"}
    assert alarms(find(handled + raised(out_of_memory()))) == {"out-of-memory": "critical"}
    chain = raised("KeyError: 1", 0) + "[rank0]: During handling of the above exception, another exception occurred:\n"
    assert "ValueError: unknown" in find(chain + raised("ValueError: unknown model", 0))["job-failed"].message


def test_what_the_job_did_afterwards(find):
    assert alarms(find(f"{out_of_memory()}\n{bar([1.0] * 5)}")) == {"memory-pressure": "warning"}
    assert alarms(find(raised(out_of_memory(), 0) + launcher() + loop())) == {"out-of-memory": "warning"}
    assert alarms(find(timeout(1) + loop())) == {"hang": "warning"}
    last_drawing = bar([1.0] * 5).rpartition("\r")[2]
    assert alarms(find(raised(out_of_memory()) + last_drawing * 2)) == {"out-of-memory": "critical"}
    flushed_late = raised(out_of_memory(), 1) + loop() + launcher()
    assert alarms(find(flushed_late)) == {"out-of-memory": "critical"}


def test_cache_flushes_matter_once_they_last(find):
    flush = "[WARNING] [stage3.py:2104:step] 1 pytorch allocator cache flushes since last step. this happens\n"
    assert [find(flush * count)["memory-pressure"].severity for count in (1, 5)] == ["note", "warning"]


RECEIVES = "Channel 00/0 : 8[0] -> 0[0] [receive] via NET/IB/0"
DISABLED = "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        (nccl_info("Using network Socket"), {"socket-transport"}),
        (nccl_info("Using network Socket", hosts=["n1"]), set()),
        (nccl_info("Using network Socket", "comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8"), set()),
        (nccl_info("Using network Socket", "comm 0x1 rank 0 nRanks 9 nNodes 2 ", hosts=["n1"]), {"socket-transport"}),
        (nccl_info("NET/Socket : Using [0]eth0", "Using network IB", f"{RECEIVES}/GDRDMA"), set()),
        (nccl_info("NET/OFI Selected provider is tcp", "Using network Libfabric"), {"socket-transport"}),
        (nccl_info("Using network IB", RECEIVES, hosts=["n1"]), {"no-gpudirect"}),
        (nccl_info("Using network IB", DISABLED), {"no-gpudirect"}),
        (nccl_info("Using network IB", DISABLED, hosts=["n1"]), set()),
        (nccl_info(DISABLED, f"{RECEIVES}/GDRDMA"), set()),  # through DMA-BUF
        (nccl_info("Channel 00 : 0[0] -> 8[0] [send] via NET/IB/0"), set()),
    ],
)
def test_transport(find, text, codes):
    assert set(find(text)) == codes


def test_only_the_host_that_lacks_gpudirect_is_named(find):
    evidence = find(nccl_info(f"{RECEIVES}/GDRDMA") + nccl_info(RECEIVES, hosts=["n3"]))["no-gpudirect"].evidence
    assert "n3" in evidence and "n1" not in evidence


def pair(first, second, bus_gb_s):
    return nccl(ranks=16, bus_gb_s=bus_gb_s).replace("host0", first).replace("host1", second)


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([("a", "b", 300), ("a", "c", 300), ("b", "d", 450), ("c", "d", 440)], "1 slow node: a."),
        ([("a", "b", 300), ("c", "d", 450)], "one of a or b."),
        ([("a", "b", 300), ("a", "c", 310), ("d", "e", 450)], "1 slow node: a."),
        ([("a", "b", 300), ("c", "d", 300), ("b", "d", 450)], "2 slow nodes: a and c."),
        ([("a", "b", 300), ("a", "c", 450), ("b", "d", 450)], "each fast with others"),
        ([("a", "b", 420), ("c", "d", 450)], ""),
        ([("a", "b", 300), ("a", "b", 450)], ""),  # the same nodes, with another setting
    ],
)
def test_runs_are_compared_to_find_the_slow_node(find, runs, words):
    for files in ([pair(*run) for run in runs], ["".join(pair(*run) for run in runs)]):
        messages = [finding.message for finding in find(*files).values()]
        assert [words in message for message in messages] == [True] * bool(words)


def test_xids(find):
    echo = "NVRM: Xid (PCI:0000:3b:00): 45, pid=9, name=python, channel 0x00000008 caused by previous Xid 79\n"
    finding = find(echo * 3)["xid-error"]
    assert (finding.severity, "XID 79, the GPU fell off the bus, which caused XID 45" in finding.evidence) == (
        "critical",
        True,
    )
    fallen = (
        "kernel: NVRM: The NVIDIA GPU 0000:3b:00.0\nkernel: NVRM: (PCI ID: 10de:2330) installed in this system has\n"
        "kernel: NVRM: fallen off the bus and is not responding to commands.\n"
    )
    for text in (fallen, "NVRM: GPU at 0000:3b:00.0 has fallen off the bus.\n", echo + fallen):
        assert "on 1 GPU: the GPU fell off the bus" in find(text)["xid-error"].message


SECRETS = [
    "https://user:{}@hub.example/x",
    "https://bucket.example/x?X-Amz-Signature={}&a=1",
    "HF_TOKEN={}",
    "{{'api_key': '{}'}}",
    "['train.py', '--hf-token', '{}']",
    "--wandb_api_key {}",
    "Authorization: Bearer {}",
    "AWS_SECRET_ACCESS_KEY={}",
    "invalid hf_{}",
]


@pytest.mark.parametrize("form", SECRETS)
def test_no_credential_is_quoted(find, form):
    secret = "Zq81" * 6
    finding = find(raised(f"ValueError: {form.format(secret)}"))["job-failed"]
    assert "***" in finding.message and "Zq81" not in repr(finding)


def test_ordinary_words_are_not_taken_for_credentials():
    text = (
        "max_tokens=5 tokenizer=gpt2 eos_token_id=2 KeyError: 'key' at http://host:8000/v1 --max-num-batched-tokens 8"
    )
    assert redacted(text) == text


def test_the_scan_finds_what_a_plain_search_does(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_BLOCK_BYTES", 997)
    chance, marks = random.Random(0), sorted({sign.mark for sign in SIGNS})
    lines = ["x" * chance.randrange(60) + chance.choice([*marks, *[""] * 200]) for _ in range(3000)]
    (tmp_path / "log").write_text("\n".join(lines))
    expected = [(number, line.encode()) for number, line in enumerate(lines, 1) if any(mark in line for mark in marks)]
    assert scan.scan(tmp_path / "log", scan.Marks(marks)).marked == expected


@pytest.mark.parametrize("start", [loop(), megatron()], ids=["loop", "megatron"])
def test_a_log_past_every_limit_is_scanned_to_its_end(read, find, monkeypatch, start):
    for module, name in ((formats, "_LOG_START_BYTES"), (limits, "TELEMETRY_FILE_BYTES")):
        monkeypatch.setattr(module, name, 20_000)
    monkeypatch.setattr(scan, "END_BYTES", 2**19)
    monkeypatch.setattr(scan, "_LINES_A_MARK", 10)
    noise = "".join(raised("KeyError: 1") + "." * 2000 + "\n" for _ in range(600))
    text = (
        start
        + noise
        + "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"
        + noise
        + raised(out_of_memory())
    )
    findings = find(gzip.compress(text.encode(), 1))
    assert {"xid-error", "out-of-memory"} <= set(findings)
    assert f"line {text.count(chr(10))}:" in findings["out-of-memory"].evidence
    assert read(text).facts["steps"] == read(start).facts["steps"]
