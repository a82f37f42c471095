"""The calibration file, as saved by the first release and as damaged since."""

import json
import tomllib
from pathlib import Path

import pytest
from calibrate.made_runs import TRAIN, measured, training_rows

import ridgeline
from ridgeline._base.files import DATA
from ridgeline._cost.calibration import calibrated, calibration_notes, load_constants, own_width
from ridgeline._cost.calibration_file import Calibration
from ridgeline._cost.constants import default_constants
from ridgeline._cost.traits import trait_words

RELEASE = tomllib.loads((DATA / "first-calibrations.toml").read_text())
SAVED = Path(__file__).with_name("calibration-format-1.toml")


def edited(tmp_path, old, new):
    assert old in SAVED.read_text()
    (tmp_path / "edited.toml").write_text(SAVED.read_text().replace(old, new))
    return tmp_path / "edited.toml"


def corrections(constants):
    factors = {name: value / default_constants().value(name) for name, value in constants.values.items() if value}
    return {name: factor for name, factor in factors.items() if factor != 1}


def first_release(values):
    return calibrated(Calibration(version="0.1.0", defaults=RELEASE["digest"], constants=values), "old.toml")


def test_every_constant_of_the_first_release_still_corrects_as_much():
    for generic, profiles in RELEASE["defaults"].items():
        for profile, then in profiles.items():
            constants = first_release({generic if profile == "generic" else f"{generic}@{profile}": 0.9 * then})
            found = list(corrections(constants).values())
            assert found and found == pytest.approx([0.9] * len(found)), (generic, profile)
            assert not [note for note in calibration_notes(constants) if "has no" in note.what]


def test_constants_that_became_one_multiply():
    old = {"serving.family_speed@hopper": 0.5 * 0.9916, "serving.matrix_speed@vllm": 0.8 * 0.9425}
    found = corrections(first_release(old))
    assert found["serving.matrix_speed@vllm"] == pytest.approx(0.4)
    assert found["serving.attention_speed"] == pytest.approx(0.5)


def test_a_fault_that_a_user_measured_on_their_own_cluster_is_kept():
    assert (
        first_release({"training.pipeline_stall_s@nanotron": 2e-4}).get("training.pipeline_stall_s", "nanotron") == 2e-4
    )


def test_a_file_from_other_defaults_opens_and_says_what_is_stale(cli):
    constants = load_constants(SAVED)
    # 0.778 was the first release's default.
    assert corrections(constants) == pytest.approx({"software.sustained_share@hopper": 0.7 / 0.778})
    assert own_width(constants, "step_s", 0.3, 8, "h100-sxm", "torchtitan") == 0.3
    in_use, stale = map(str, calibration_notes(constants))
    assert "3 training runs (h100-sxm, torchtitan)" in in_use
    assert "has no training.since_renamed" in stale
    assert cli(TRAIN, "--calibration", SAVED).json["step_s"] > cli(TRAIN).json["step_s"]


def test_its_runs_can_be_fitted_again(cli, tmp_path):
    assert cli("calibrate", SAVED, "--out", tmp_path / "new.toml").code == 0
    assert len(calibration_notes(load_constants(tmp_path / "new.toml"))) == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 2", "has format 2"),
        ("= 0.7", "= -0.7", "greater than 0"),
        ("= 0.7", "= nan", "finite"),
        ("= 0.7", "= 1e300", "Calibrate again"),
        ("= 0.7", '= "fast"', "valid number"),
        ("[constants]", "[constant]", "Did you mean constants?"),
        ("[constants]", "[constants", "not valid TOML"),
    ],
)
def test_a_damaged_file_is_refused_by_name(cli, tmp_path, old, new, cause):
    run = cli(TRAIN, "--calibration", edited(tmp_path, old, new))
    assert run.code == 2
    assert "--calibration" in run.stderr and "edited.toml" in run.stderr and cause in run.stderr


def test_a_hardware_file_is_not_mistaken_for_one(cli):
    run = cli(TRAIN, "--calibration", SAVED.parent.parent / "hardware/machine-format-1.toml")
    assert "not a calibration file" in run.stderr


def test_a_file_that_someone_wrote_is_not_replaced(cli, tmp_path):
    (out := tmp_path / "mine.toml").write_text("precious = true\n")
    assert cli("calibrate", SAVED, "--out", out).code == 2
    assert out.read_text() == "precious = true\n"


def test_a_failed_calibration_replaces_nothing_but_may_gather_runs(tmp_path):
    rows = training_rows()
    one, two, five = (measured(tmp_path / f"{count}.csv", rows[:count]) for count in (1, 2, 5))
    working, growing = tmp_path / "working.toml", tmp_path / "growing.toml"
    assert ridgeline.calibrate(five, out=working).feasible
    before, failed = working.read_text(), ridgeline.calibrate(one, out=working)
    assert (failed.feasible, failed.out, working.read_text()) == (False, None, before)
    assert any("is left as it was" in warning for warning in failed.warnings)

    assert ridgeline.calibrate(one, out=growing).out == growing
    assert ridgeline.calibrate(two, out=growing).out is None
    assert ridgeline.calibrate([growing, two], out=growing).out == growing


def test_what_old_runs_vouched_for_in_words_is_still_vouched_for(tmp_path):
    def doubted(calibration):
        asked = {"on": "h100", "accelerators": 64, "stack": "torchtitan", "calibration": calibration}
        return [
            warning for warning in ridgeline.train("qwen3-next-80b-a3b", **asked).warnings if "recurrent" in warning
        ]

    assert doubted(SAVED)
    assert not doubted(edited(tmp_path, '"torchtitan"]', '"torchtitan", "recurrent or sparse attention"]'))
    every = edited(tmp_path, '"torchtitan"]', f'"torchtitan", {json.dumps(list(RELEASE["traits"]))[1:]}')
    covers = load_constants(every).calibration.backing["training"].covers
    assert covers[2:] == list(RELEASE["traits"].values())
    assert all(trait_words(key) != key for key in covers[2:])  # each is a key that today's code knows
