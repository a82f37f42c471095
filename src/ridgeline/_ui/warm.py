"""Imported by the process from which workers are forked, so that each starts with its modules and caches ready."""

import gc
from importlib import import_module

import ridgeline
from ridgeline._ui.access import ANSWERED

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # imports make many objects and no garbage

gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
for _name in ("_ui.tasks", "_ui.views.load_curve"):
    import_module(f"ridgeline.{_name}")
import_module("matplotlib.backends.backend_svg")  # it may write its list of fonts, which a worker may not
for _name in ANSWERED:
    getattr(ridgeline, _name)
ridgeline.memory("llama-3.1-8b")
ridgeline.train("llama-3.1-8b", on="h100")
ridgeline.serve("llama-3.1-8b", rate=1, tp=1, replicas=1)
ridgeline.plan(example="lora-finetune")
gc.freeze()
