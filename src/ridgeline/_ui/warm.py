"""Imported by the process from which workers are forked, so that each starts with its modules and caches ready."""

import gc
from importlib import import_module

import ridgeline
from ridgeline._ui.access import ANSWERED
from ridgeline._ui.confinement import libraries
from ridgeline._ui.question import PageQuestion, example_fields

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # imports make many objects and no garbage
_SMALL_QUESTIONS = {
    "memory": {"model": "llama-3.1-8b", "on": "h100"},
    "train": {"model": "llama-3.1-8b", "on": "h100"},
    "serve": {"model": "llama-3.1-8b", "concurrency": "1", "tp": "1", "replicas": "1", "simulate": "100"},
    "plan": example_fields()["lora-finetune"],
}

gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
import_module("matplotlib.backends.backend_svg")  # it may write its list of fonts, which a worker may not
for _name in ANSWERED:
    getattr(ridgeline, _name)
for _command, _fields in _SMALL_QUESTIONS.items():
    import_module("ridgeline._ui.tasks").page_answer(PageQuestion(_command, _fields), lambda _: None)
libraries()
gc.freeze()
