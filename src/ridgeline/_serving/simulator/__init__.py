"""Runs requests through schedulers, routers and pools."""

import os

from ridgeline._serving.simulator.compiled import compiled_folder

if not os.environ.get("RIDGELINE_PURE_PYTHON"):
    __path__.insert(0, str(compiled_folder()))  # what is not there is found as Python
