import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgeline
from ridgeline import InputError
from ridgeline._cost.constants import default_constants
from ridgeline._diffusion.fleet import FleetSizer
from ridgeline._diffusion.queue import run_queue
from ridgeline._spec.catalog import find_node
from ridgeline._spec.diffusion_job import DiffusionJob
from ridgeline._spec.models import load_model


def sizer(model="flux", on="h100", **keys):
    return FleetSizer(DiffusionJob(model=model, **keys), load_model(model), find_node(on), default_constants())


def test_one_replica_waits_as_queueing_theory_says():
    """M/D/1: the mean wait is rho / (2 (1 - rho)) of a service."""
    arrivals = np.cumsum(np.random.default_rng(0).exponential(1 / 0.7, 200_000))
    assert run_queue(arrivals, 1, [1.0]).latency_s.mean() == pytest.approx(1 + 0.7 / 0.6, rel=0.02)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(gaps=st.lists(st.integers(0, 4), min_size=1, max_size=30), replicas=st.integers(1, 3), limit=st.integers(1, 3))
def test_the_queue_agrees_with_a_clock_that_ticks(gaps, replicas, limit):
    arrivals, batch_s, free, done, now = np.cumsum(gaps), [3, 5, 6][:limit], [0] * replicas, [], 0
    while len(done) < len(arrivals):
        for replica in range(replicas):
            if free[replica] <= now and (size := min(int((arrivals <= now).sum()) - len(done), limit)):
                free[replica] = now + batch_s[size - 1]
                done += [free[replica]] * size
        now += 1
    assert list(run_queue(arrivals.astype(float), replicas, batch_s).latency_s) == list(done - arrivals)


@pytest.mark.parametrize(
    ("model", "keys", "low", "high"), [("flux", {}, 0.17, 0.23), ("wan", {"size": "720p"}, 0.65, 0.8)]
)
def test_attention_is_a_fifth_of_an_image_and_most_of_a_clip(model, keys, low, high):
    assert low < sizer(model, rate=1, **keys).choices.alone(1).attention_share < high


@pytest.mark.parametrize(("rate", "deadline"), [(0.5, "9 s"), (2, "4 s"), (0.05, "6 s")])
def test_no_fleet_given_by_hand_is_smaller(rate, deadline):
    keys = {"rate": rate, "deadline": deadline, "compile": True}
    best = sizer(**keys).fleet(1.0)
    assert best.meets_targets
    for ulysses in (1, 2, 4, 8):
        if replicas := (best.accelerators - 1) // ulysses:
            assert not sizer(**keys, ulysses=ulysses, replicas=replicas).fleet(1.0).meets_targets


def test_seconds_joules_and_dollars_follow_by_hand():
    fleet = sizer(offline=1000, replicas=2, max_num_seqs=1).fleet(3.6)
    assert fleet.offline_s == pytest.approx(500 * fleet.request_s)
    assert fleet.usd_per_request == pytest.approx(fleet.request_s * 0.001)
    assert fleet.energy_per_request_j == pytest.approx(fleet.request_s * fleet.accelerator_power_w)
    assert 400 < fleet.accelerator_power_w <= 700


def test_guidance_doubles_the_work_unless_it_is_distilled():
    def denoising_s(model, guidance):
        return sizer(model, rate=1, guidance=guidance).fleet(None).phases_s["denoising"]

    assert denoising_s("sd3.5-large", 7) == pytest.approx(2 * denoising_s("sd3.5-large", 1), rel=0.1)
    assert denoising_s("flux", 7) == denoising_s("flux", 1)


def test_offload_fits_a_small_card_and_costs_time():
    whole, offloaded = (
        sizer(on="rtx-4090", rate=0.01, ring=1, offload=kind).fleet(None) for kind in ("none", "layers")
    )
    assert whole is None
    assert offloaded.breakdown["transfer"] > 0


def test_a_service_goes_along_the_whole_chain(tmp_path):
    tables = {"diffusion": {"model": "wan2.1-1.3b", "rate": "2/min", "deadline": "1 min"}}
    result = ridgeline.plan(tables, report=tmp_path / "clips.html")
    fleet = json.loads(result.to_json())["diffusion"]
    assert (result.feasible, result.accelerators, result.cost.unit) == (True, fleet["accelerators"], "clips")
    assert fleet["latency_s"]["at_percentile"] <= 60
    assert "2 clips a minute" in (tmp_path / "clips.html").read_text()


@pytest.mark.parametrize("keys", [{"offline": 5000, "deadline": "2 h"}, {"rate": 1, "deadline": "10 ms"}])
@pytest.mark.parametrize("on", ["h100", "t4"])
def test_every_outcome_has_a_page(tmp_path, keys, on):
    result = ridgeline.plan({"diffusion": {"model": "flux-schnell"} | keys}, on=on, report=tmp_path / "page.html")
    assert result.feasible == ("offline" in keys)
    if on == "t4" and result.feasible:  # 16 GB hold the text encoders, and an eighth or less of the transformer
        assert result.diffusion.layout.weight_shards >= 8
    assert len(str(result).splitlines()) <= 45


def test_lora_adapts_attention_and_a_long_clip_is_split():
    lora = ridgeline.train("flux", on="h100", accelerators=1, lora_rank=16, size=512)
    adapters = (19 * 8 + 38 * 4) * 16 * 2 * 3072
    assert lora.memory_bytes["gradients"] == pytest.approx(4 * adapters, rel=0.1)
    assert lora.launch is None
    assert ridgeline.train("hunyuanvideo", on="h100", accelerators=32, global_batch=4).layout["cp"] == 8


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ("flux", {"size": "1000x1024"}, "size: .*do not divide.*nearest valid value is 992x1024"),
        ("flux", {"frames": 9}, "makes images"),
        ("wan", {"frames": 80}, "nearest valid value is 81"),
        ("wan", {"size": "wide"}, "WIDTHxHEIGHT"),
        ("qwen3-8b", {"size": 512}, "is for diffusion models"),
        ("sdxl", {}, "is a UNet, which is unsupported"),
        ("Qwen/Qwen-Image", {}, "is another diffusion model, which is unsupported"),
        ("dlrm-v2", {}, "is a recommender, which is unsupported"),
    ],
)
def test_bad_input_names_the_nearest_valid_value(model, keys, message):
    with pytest.raises(InputError, match=message):
        ridgeline.train(model, on="h100", **keys)


def test_a_pipelines_folder_is_read_and_other_classes_are_unsupported(tmp_path):
    (tmp_path / "transformer").mkdir()
    (config := tmp_path / "transformer" / "config.json").write_text('{"_class_name": "WanTransformer3DModel"}')
    assert load_model(tmp_path).parameters == load_model("wan").parameters
    for kind in ("UNet2DConditionModel", "CogVideoXTransformer3DModel"):
        config.write_text(json.dumps({"_class_name": kind}))
        with pytest.raises(InputError, match="unsupported"):
            load_model(tmp_path)


def test_a_service_of_text_points_to_the_diffusion_table():
    with pytest.raises(InputError, match=r"serving\.model: flux.1-dev is a diffusion model.*\[diffusion\]"):
        ridgeline.plan({"serving": {"model": "flux", "rate": 1}})
    with pytest.raises(InputError, match=r"serving\.steps: is for a diffusion model.*\[diffusion\]"):
        ridgeline.plan({"serving": {"model": "flux", "rate": 1, "steps": 20}})


def test_the_range_is_wider_where_no_run_was_measured():
    def width(**keys):
        low, high = sizer(rate=0.01, **keys).fleet(None).request_range_s
        return high / low

    assert width(on="mi300x") == pytest.approx(width(precision="fp8"))
    assert width(on="mi300x") > 1.5 * width()


def test_memory_adds_the_encoders_and_the_vae_and_offload_leaves_the_largest_turn():
    whole, turns = (ridgeline.memory("flux", on="a100-40gb", offload=kind) for kind in (None, "model"))
    assert whole.inference_bytes["weights"] == 2 * 11_901_408_320
    assert whole.inference_bytes["text_encoders"] == pytest.approx(2 * (4.762e9 + 0.123e9), rel=0.01)
    assert (whole.pipeline.latent_tokens, whole.context_tokens, whole.kv_bytes_per_token) == (64 * 64, None, None)
    assert "text_encoders" not in turns.inference_bytes
    assert turns.accelerators[0].used_bytes < whole.accelerators[0].used_bytes - 9e9
    with pytest.raises(InputError, match="offload: is for diffusion models"):
        ridgeline.memory("qwen3-8b", offload="model")


def test_a_table_of_runs_is_scored_and_worded(tmp_path):
    head = "id,model,accelerator,accelerators,width,height,steps,seconds"
    (runs := tmp_path / "runs.csv").write_text(f"{head}\na,flux,h100,1,512,512,10,1\nb,flux,h100,1,500,512,10,1\n")
    result = ridgeline.validate(runs)
    good, bad = result.to_dict()["rows"]
    assert good["predicted"]["seconds"] == pytest.approx(sizer(size=512, steps=10, rate=0.01).fleet(None).request_s)
    assert "496x512" in bad["error"]
    assert "diffusion time" in str(result)


def test_advice_for_a_deadline_out_of_reach_is_quicker():
    result = ridgeline.serve("flux-schnell", rate=1, deadline="10 ms", ulysses=2)
    assert not result.feasible
    assert result.advice
    assert all(change.fleet.request_s < result.options[0].request_s for change in result.advice)


def test_serve_ranks_hardware_and_its_advice_gives_what_it_promised(cli):
    asked = "serve sd3.5 --on h100,b200 --rate 1 --deadline 20s --size 768 --steps 20"
    found = ridgeline.serve("sd3.5", on="h100,b200", rate=1, deadline="20s", size=768, steps=20)
    assert isinstance(found, ridgeline.ServeResult)
    assert cli(asked, "--json").json == found.to_dict()
    best, other = found.options
    assert best.usd_per_hour <= other.usd_per_hour
    assert best.usd_per_request == pytest.approx(best.usd_per_hour / 3600)
    assert {"--width 768", "--num_inference_steps 20", "--guidance_scale 7"} <= set(found.xdit_flags)
    assert len(str(found).splitlines()) <= 45
    change = found.advice[0]
    again = ridgeline.serve("sd3.5", on=best.accelerator, rate=1, deadline="20s", size=768, steps=20, **change.settings)
    assert again.options[0] == change.fleet


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ("flux", {"ttft": "1s"}, "ttft: is not for a diffusion model"),
        ("flux", {"ulysses": 5}, "nearest valid value is 6"),
        ("flux", {"cfg_parallel": 2}, "nearest valid value is 1"),
        ("flux,qwen3-8b", {}, "sized alone"),
        ("qwen3-8b", {"guidance": 0}, "guidance: is for diffusion models"),
    ],
)
def test_serve_refuses_the_flags_of_the_other_kind(model, keys, message):
    with pytest.raises(InputError, match=message):
        ridgeline.serve(model, rate=1, **keys)


def test_a_given_cluster_that_misses_is_shown_with_replicas_that_could_meet_the_deadline():
    fleet = sizer("wan", size="720p", rate="30/h", deadline="5 min").fleet(None, accelerators=16)
    assert not fleet.meets_targets
    assert not fleet.out_of_reach


def flops(batch):
    return float(batch.step_ledger.kernels.where(lambda row: row.name == "up").flops)


def test_a_prompt_that_the_ranks_do_not_divide_is_worked_through_by_each():
    def each_rank(text_tokens):
        return flops(sizer("sd3.5", rate=1, ring=8, cfg_parallel=1, text_tokens=text_tokens).choices.alone(8))

    assert each_rank(333) / each_rank(336) == pytest.approx((4096 / 8 + 333) / ((4096 + 336) / 8), rel=0.02)


@pytest.mark.parametrize(("model", "units"), [("sd3.5", 1024 // 16), ("hunyuanvideo", 33 * 45 * 80)])
def test_the_search_keeps_to_ranks_that_xdit_can_split_among(model, units):
    choices = sizer(model, rate=0.001, deadline="1 ms").choices
    ranks = {one.split.sequence_ranks for one in map(choices.alone, choices.widths) if one}
    assert {2, 4, 8, 16} <= ranks
    assert all(units % each == 0 for each in ranks)


@pytest.mark.parametrize(
    ("model", "keys", "why"), [("wan", {"cfg_parallel": 2}, "side by side"), ("sd3.5", {"ring": 3}, "must divide 64")]
)
def test_no_flags_are_printed_that_xdit_refuses(model, keys, why):
    result = ridgeline.serve(model, rate="1/h", full=True, **keys)
    assert result.xdit_flags is None
    assert why in " ".join(str(result).split())


@pytest.mark.parametrize("deadline", ["3 min", "4 min", "10 min"])
def test_a_width_that_does_not_fill_a_node_is_taken_only_within_one(deadline):
    keys = {"model": "hunyuanvideo", "size": "480p", "deadline": deadline}
    best = sizer(**keys, offline=1).fleet(1.0)
    alone_s = {ranks: sizer(**keys, offline=1, ulysses=ranks).fleet(1.0).request_s for ranks in (1, 2, 3, 4, 6, 8)}
    assert best.accelerators <= min(
        ranks for ranks in alone_s if alone_s[ranks] <= sizer(**keys, offline=1).job.deadline
    )
    assert sizer(**keys, rate=1).fleet(1.0).layout.accelerators in (1, 2, 4, 8)


def test_a_pipelines_index_tells_of_a_second_transformer_and_of_an_image_to_start_from(tmp_path):
    (tmp_path / "transformer").mkdir()
    (config := tmp_path / "transformer" / "config.json").write_text('{"_class_name": "WanTransformer3DModel"}')
    index = {"_class_name": "WanPipeline", "transformer_2": ["diffusers", "WanTransformer3DModel"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    one = ridgeline.memory("wan").inference_bytes["weights"]
    for name in (tmp_path, config, "wan2.2"):
        assert ridgeline.memory(str(name)).inference_bytes["weights"] == 2 * one
    assert ridgeline.memory("wan2.2", offload="model").inference_bytes["weights"] == one
    (tmp_path / "model_index.json").write_text(json.dumps(index | {"transformer_2": [None, None]}))
    assert load_model(config).transformers == 1
    (tmp_path / "model_index.json").write_text('{"_class_name": "WanImageToVideoPipeline"}')
    with pytest.raises(InputError, match="WanImageToVideoPipeline' is unsupported"):
        load_model(tmp_path)


def test_a_pipeline_on_the_hub_is_read_from_its_transformers_folder(tmp_path, monkeypatch):
    errors = pytest.importorskip("huggingface_hub.errors")
    files = {"model_index.json": "FluxPipeline", "transformer/config.json": "FluxTransformer2DModel"}

    def download(repository, name):
        if name not in files:
            raise errors.EntryNotFoundError(name)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps({"_class_name": files[name]}))
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert load_model("someone/tuned").parameters == load_model("flux-schnell").parameters


def test_a_long_queue_without_a_deadline_is_pointed_out():
    assert any("no deadline" in each for each in ridgeline.serve("flux", rate=0.12).alerts)
    assert not any("no deadline" in each for each in ridgeline.serve("flux", rate=0.01).alerts)
