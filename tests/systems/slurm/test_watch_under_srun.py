import subprocess
import sys
from pathlib import Path

from systems.slurm import real_slurm

import ridgeline


def test_one_watcher_outside_srun_records_both_nodes_and_names_the_late_ranks_function(tmp_path_factory):
    folder = tmp_path_factory.mktemp("srun")
    script = [sys.executable, "-m", "systems.slurm.watched_srun", folder]
    subprocess.run([*real_slurm.NAMESPACES, *script], cwd=Path(__file__).parents[2], check=True, timeout=900)
    assert sorted((folder / "output.txt").read_text().splitlines()) == ["done on gpu1", "done on gpu2"]
    answer = ridgeline.diagnose(folder / "run").to_dict()
    assert [(rank["rank"], rank["last_step"]) for rank in answer["watched"]["ranks"]] == [(0, 15), (1, 15)]
    assert answer["stragglers"] == [1]
    assert any("augment (train.py:" in finding["evidence"] for finding in answer["findings"])
