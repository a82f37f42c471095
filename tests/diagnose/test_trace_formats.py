"""The forms in which profilers write traces."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from trace_fixtures import ALL_REDUCE, LOADER, Trace, nsight, training

from ridgeline._api.diagnose import diagnose
from ridgeline._base.errors import InputError
from ridgeline._evidence.traces import chunks, events, read_trace

FORMS = {
    "indented": lambda trace: trace.text(),
    "one line": lambda trace: trace.text(None, separators=(",", ":")),
    "sorted keys": lambda trace: trace.text(sort_keys=True),
    "metadata last": lambda trace: trace.text(metadata_last=True),
    "gzipped": lambda trace: gzip.compress(trace.text()),
    "two gzip members": lambda trace: gzip.compress(trace.text()[:900]) + gzip.compress(trace.text()[900:]) + bytes(9),
    "byte order mark": lambda trace: b"\xef\xbb\xbf" + trace.text().replace(b"\n", b"\r\n"),
    "rewritten numbers": lambda trace: trace.text().replace(b'"rank": 3', b'"rank": "3"').replace(b": 0,", b": 0.0,"),
    "utf-16": lambda trace: trace.text().decode().encode("utf-16"),
}


@pytest.mark.parametrize("chunk_bytes", [333, chunks.CHUNK_BYTES])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answer(tmp_path, monkeypatch, form, chunk_bytes):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(events, "_LOOKAHEAD_BYTES", min(chunk_bytes, 16_384))
    trace = training(rank=3, loader=4000, deviceProperties=[{"id": 0, "name": "A"}, {"id": 1, "name": "B"}])
    for index in range(0, 20, 3):  # text that looks like the end of an event, or of them all
        decoy = {"ph": "X", "cat": "cpu_op", "name": 'é}, {"ph": ]', "args": {"a": [{"name": 1}, {"name": 2}]}}
        trace.events.insert(index, decoy)
    (tmp_path / "any.name").write_bytes(FORMS[form](trace))
    result = diagnose(tmp_path)
    (device,) = result.devices
    assert (device.rank, device.name, device.steps, result.warnings) == (3, "A", 5, [])
    assert (device.compute_s, device.data_wait_s) == pytest.approx((0.045, 0.016))


def test_the_categories_of_2021(tmp_path):
    text = training(loader=4000, copy=500).text()
    renamed = {"kernel": "Kernel", "gpu_memcpy": "Memcpy", "cuda_runtime": "Runtime", "user_annotation": "Operator"}
    for new, old in renamed.items():
        text = text.replace(f'"{new}"'.encode(), f'"{old}"'.encode())
    (tmp_path / "old.json").write_bytes(text)
    (device,) = diagnose(tmp_path).devices
    assert (device.steps, device.transfer_s, device.data_wait_s) == pytest.approx((5, 0.0025, 0.016))


def test_only_kernels_copies_and_memsets_are_work(tmp_path):
    trace = Trace().kernel(0, 100).step(1, -20, 200)
    for category in ("gpu_user_annotation", "cuda_sync", "cpu_op", "overhead"):
        trace.add(category, "ProfilerStep#1" if "gpu" in category else "x", 0, 5000, device=0, stream="0x0")
    (device,) = diagnose(trace.save(tmp_path / "t.json")).devices
    assert (device.span_s, device.steps) == pytest.approx((100e-6, 1))


def test_fractions_and_a_base_time_written_last(tmp_path):
    trace = Trace(origin=4_000_000_000_000, baseTimeNanoseconds=1_700_000_000 * 10**9).kernel(0.125, 0.003)
    path = trace.kernel(0.5, 0.004).save(tmp_path / "t.json", metadata_last=True)
    assert diagnose(path).devices[0].compute_s == pytest.approx(7e-9)
    assert read_trace(path, "trace").origin_s == pytest.approx(1_704_000_000, abs=1e-3)


def test_a_trace_may_start_at_zero(tmp_path):
    result = diagnose(Trace(origin=0).kernel(0, 100, launched=False).kernel(100, 100).save(tmp_path / "t.json"))
    assert (result.devices[0].compute_s, result.warnings) == (pytest.approx(200e-6), [])


def test_what_is_absent_is_unknown(tmp_path):
    result = diagnose(Trace().kernel(0, 100, launched=False).save(tmp_path / "t.json"))
    (device,) = result.devices
    assert (device.rank, device.step_s, device.data_wait_s, device.launch_wait_s) == (None,) * 4
    assert (device.steps, device.by_step, result.collectives) == (0, [], [])


def test_recordings_ranks_and_devices_stay_apart(tmp_path):
    for name in ("a/worker0.json", "b/worker0.json"):
        training().kernel(0, 50, device=1).save(tmp_path / name)
    result = diagnose([tmp_path, tmp_path / "a"])
    assert [(entry.file[-14], entry.device) for entry in result.devices] == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]


@pytest.mark.parametrize(
    ("category", "name"),
    [("cpu_op", LOADER), ("user_annotation", "data_loading"), ("python_function", "data/dataloader.py(703): __next__")],
)
def test_the_loader_in_any_host_category(tmp_path, category, name):
    trace = Trace().kernel(0, 100).add(category, name, 50, 150).kernel(300, 500)
    assert diagnose(trace.save(tmp_path / "t.json")).devices[0].data_wait_s == pytest.approx(100e-6)


@pytest.mark.parametrize(
    ("category", "cause"),
    [("cpu_op", "lists GPUs"), ("cuda_profiler_range", "counter mode"), ("mtia_ccp_events", "mtia_ccp_events")],
)
def test_no_device_events_is_never_idle(tmp_path, category, cause):
    result = diagnose(Trace().add(category, "x", 0, 100).save(tmp_path / "t.json"))
    assert (result.verdict, result.devices[0].idle_s) == ("unknown", None)
    assert cause in result.record_next[0].why
    compile(result.record_next[0].command, "snippet", "exec")


def test_bare_arrays(tmp_path):
    legacy = [{"name": "add", "ph": "X", "ts": 5.0, "dur": 2.0, "tid": 1, "pid": "CPU functions", "args": {}}]
    (tmp_path / "legacy.json").write_text(json.dumps(legacy))
    (tmp_path / "bare.json").write_text(json.dumps(training().events))
    assert "no device timeline" in diagnose(tmp_path / "legacy.json").record_next[0].why
    assert diagnose(tmp_path / "bare.json").devices[0].compute_s == pytest.approx(0.045)


def test_an_execution_trace_is_refused(tmp_path):
    (tmp_path / "r.pt.trace.json").write_text('{"schema": "1.0.1", "pid": 1, "nodes": [{"id": 1}]}')
    with pytest.raises(InputError, match=r"r\.pt\.trace\.json: a Chakra"):
        diagnose(tmp_path)


def test_collectives_sizes_and_bandwidth(tmp_path):
    stated = {"Collective name": "allreduce", "In msg nelems": 500_000, "dtype": "BFloat16", "Group size": 4}
    trace = Trace().kernel(0, 100, ALL_REDUCE, **stated).kernel(100, 300, ALL_REDUCE, **stated)
    trace.add("user_annotation", "nccl:all_to_all", 380, 20, **{"Input Dims": [[10, 100]], "Input type": ["long int"]})
    trace.kernel(400, 80, "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*)")
    reduce, exchange = diagnose(trace.save(tmp_path / "t.json")).collectives
    assert (reduce.operation, reduce.size_bytes, reduce.calls) == ("all_reduce", 1e6, 2)
    # 1 MB in a mean of 200 us, and at best in 100 us; the bus carries 2 x 3 / 4 of that.
    assert (reduce.bytes_per_s, reduce.peak_bytes_per_s, reduce.peak_bus_bytes_per_s) == pytest.approx(
        (5e9, 1e10, 15e9)
    )
    assert (exchange.operation, exchange.size_bytes, exchange.peak_bus_bytes_per_s) == ("all_to_all", 8000, None)


def test_nsight_keeps_processes_apart_and_its_input_untouched(tmp_path):
    path = nsight(tmp_path / "run #1?.sqlite")
    content = path.read_bytes()
    first, second = diagnose(path).devices
    assert (first.name, first.steps, second.device) == ("NVIDIA H100", 3, 1)
    times = (first.span_s, first.compute_s, first.transfer_s, first.data_wait_s)
    assert times == pytest.approx((2.6e-3, 1.5e-3, 0.3e-3, 0.8e-3))
    assert second.data_wait_s is None
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)


def test_nsight_counts_whole_graphs_and_runs_no_view(tmp_path):
    path = nsight(tmp_path / "run.sqlite", kernels=1)
    with closing(sqlite3.connect(path)) as database:
        database.executescript("""
            CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, graphId);
            INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (1000000, 3000000, 0, 9), (0, 0, 0, 9);
            CREATE VIEW CUPTI_ACTIVITY_KIND_MEMSET AS SELECT 1 AS start, 9000000 AS end, 0 AS deviceId;
        """)
    result = diagnose(path)
    assert (result.devices[0].span_s, result.devices[0].compute_s) == pytest.approx((2.6e-3, 2.5e-3))
    assert "--cuda-graph-trace=node" in result.warnings[-1]
