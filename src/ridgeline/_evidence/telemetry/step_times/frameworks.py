"""Frameworks whose lines give a step's time in seconds without saying so, or in words of their own."""

import re

from ridgeline._evidence.telemetry.source import Source
from ridgeline._evidence.telemetry.step_times.log import StepLog
from ridgeline._evidence.telemetry.training_log import LoggedStep

_FEWEST_LINES = 3
_S = r"(\d{1,9}\.\d+)"
_LINES = {  # by a word to look for first; the groups are the step, its time, and that of its batch
    "ata": rf"(?:Epoch(?:\(train\))?:? +\[\d+\] *|Iter(?:\(train\))? +)\[ *(\d{{1,12}})/ *\d+\].{{0,999}}?"
    rf"\b[Tt]ime:? +{_S}.{{0,20}}?\b[Dd]ata(?:_time)?:? +{_S}",  # torchvision, PyTorch's ImageNet example, OpenMMLab
    "train_step_timing": rf"global_step: (\d{{1,12}}) .{{0,999}}?train_step_timing in s: {_S}",  # NeMo
    "completed step": rf"completed step: (\d{{1,12}}), seconds: +{_S}",  # MaxText
    "timing_s/step": rf"\bstep:(\d{{1,12}}) - .*? timing_s/step:{_S}",  # verl
}


def read(source: Source) -> StepLog | None:
    for word, pattern in _LINES.items():
        lines = (line for line in source.lines() if word in line) if word in source.text else ()
        found = (match.groups() for match in map(re.compile(pattern).search, lines) if match)
        steps = [LoggedStep(int(step), float(s), data_s=float(data[0]) if data else None) for step, s, *data in found]
        if len(steps := [step for step in steps if step.step_s]) >= _FEWEST_LINES:
            return StepLog("step-log", tuple(steps))
    return None
