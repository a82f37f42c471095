import pandas as pd
import pytest
from plan.plan_files import PRETRAINING, changed, written

from ridgeline import InputError, plan


def test_a_setting_equals_the_edited_file(cli, tmp_path):
    edits = {
        "training.model": "qwen3-32b",
        "cluster.accelerators": 32,
        "training.stack": None,
        "storage.local_cache": True,
    }
    path = written(tmp_path, PRETRAINING)
    flags = ["training.model=qwen3-32b", "training.accelerators=32", "training.stack=", "storage.local-cache=true"]
    typed = cli("plan", path, *(word for flag in flags for word in ("--set", flag)), "--json").json
    assert typed == plan(changed(PRETRAINING, edits)).to_dict() == plan(path, set=edits).to_dict()


@pytest.mark.parametrize(
    ("setting", "says"),
    [
        ("accelerators=8", "is not TABLE.KEY=VALUE"),
        ("cluster.acelerators=8", "Did you mean"),
        ("clutser.accelerators=8", "cluster"),
        ("site.power_limit=2", "has no unit"),
        ("cluster.accelerator=[h100", "not a TOML value"),
        ("training.model.name=x", "is not a table"),
        ("cost.provider=Nobody", "quotes none"),
    ],
)
def test_a_mistake_in_a_setting_names_the_flag(cli, tmp_path, setting, says):
    refused = cli("plan", written(tmp_path, PRETRAINING), "--set", setting)
    assert refused.code == 2
    assert "--set" in refused.stderr and says in refused.stderr


def test_files_compare_side_by_side(cli, tmp_path):
    small = written(tmp_path, PRETRAINING).rename(tmp_path / "small.toml")
    large = written(tmp_path, PRETRAINING, {"cluster.accelerators": 64}).rename(tmp_path / "large.toml")
    rows = cli("plan", small, large, "--json").json["plans"]
    assert [(row["name"], row["differs"]) for row in rows] == [
        ("small", {"cluster.accelerators": 16}),
        ("large", {"cluster.accelerators": 64}),
    ]
    assert rows[1]["total_usd"] == plan(large).cost.total_usd
    assert "plan large is the fastest" in " ".join(str(plan([small, large])).split())
    with pytest.raises(InputError, match="one workload"):
        plan([small, large], report=tmp_path / "page.html")


def test_a_sweep_is_a_dataframe():
    cases = [changed(PRETRAINING, {"cluster.accelerators": count}) for count in pd.Series([8, 16]).to_numpy()]
    frame = pd.DataFrame(plan(cases).to_records())
    assert list(frame["differs.cluster.accelerators"]) == [8, 16]
    assert frame.wall_s.is_monotonic_decreasing


def test_the_cheapest_and_the_fastest_are_in_the_json():
    result = plan([changed(PRETRAINING, {"cluster.accelerators": count}) for count in (8, 64)])
    few, many = result.plans
    assert few.total_usd < many.total_usd and many.wall_s < few.wall_s
    assert (result.to_dict()["cheapest"], result.to_dict()["fastest"]) == (few.name, many.name)
    assert f"Plan {few.name} costs least" in str(result)


def test_settings_that_name_a_model_take_nothing_from_the_example():
    tables = {"training": {"model": "llama-3.1-8b", "tokens": "10B"}, "requirements": {"deadline": "10d"}}
    typed = plan(set=["training.model=llama-3.1-8b", "training.tokens=10B", "requirements.deadline=10d"])
    assert typed.to_dict() == plan(tables).to_dict()
    assert typed.sized_by == "deadline"
    assert plan(set=["serving.model=llama-3.1-8b", "serving.rate=2", "serving.simulate=500"]).serving


def test_other_settings_say_that_they_change_the_example():
    shorter = plan(set=["training.tokens=1T"])
    assert shorter.accelerators == 512 and "from the example llm-pretraining" in " ".join(str(shorter).split())
    assert not [
        each for each in plan(example="llm-pretraining", set=["training.tokens=1T"]).warnings if "example" in each
    ]
