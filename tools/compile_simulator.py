"""The build's hook: compiles the simulator's innermost loops with Cython. Where that fails, they run as Python.

The source stays plain Python. A .pxd beside it gives C types to its classes. It cannot to a generator, so those of
the schedulers' `lane` are here.
"""

import runpy
import shutil
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# A name that is not listed holds a Python object, which is only slower.
LANE_LOCALS = {
    "double[::1]": "ready_s first_token_s last_token_s steps first_read_s last_held unqueued_s mixed_table_s",
    "longlong[::1]": "prompt rank stated_hits hits host_hits",
    "double": """
        now_s due_s next_due_s until_s horizon_s wake_s end_s gap_s base_s root_s idle_s busy_s mixed_s longest_s last_s
        spent_s step_s slope_s half_slope_s read_s own_read_s read_growth_s sequence_s request_s half_pair_s
        host_token_s full_chunk_s step last_step stretch until_due left to_go
        capacity held peak_held final_held growth held_growth need shared room own_room""",
    "longlong": """
        count request upcoming following reading best_rank place batch running peak_batch max_seqs max_tokens budget
        fed filled tokens peak_tokens position end stop loaded chunks
        iterations mixed_iterations mixed_sequences prompt_tokens hit_tokens preemptions""",
    "bint": "chunked mixes windowed prefilled skips may_pass_queue states_hits is_new cache_filled preempted",
}
_PACKAGE = "ridgeline._serving.simulator"
_DIRECTIVES = {"annotation_typing": False, "show_performance_hints": False}
_FLAGS = ["-O2", "-g0", "-ffp-contract=off"]  # rounds as Python does
# In place of the library's, which compares through Python's objects. It is given only lists of floats.
_BISECT_RIGHT = """
@cython.cfunc
@cython.locals(low=cython.Py_ssize_t, high=cython.Py_ssize_t, middle=cython.Py_ssize_t, item=cython.double)
@cython.locals(items=list, value=cython.double)
@cython.returns(cython.Py_ssize_t)
def bisect_right(items, value):
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) >> 1
        item = items[middle]
        if value < item:
            high = middle
        else:
            low = middle + 1
    return low
"""


def _with_c_types(source: str) -> str:
    types = ", ".join(f"{name}=cython.{kind}" for kind, names in LANE_LOCALS.items() for name in names.split())
    decorator = f"@cython.locals({types}, by_batch=list)"
    if "bisect_right, " in source:
        source = source.replace("bisect_right, ", "") + _BISECT_RIGHT
    return "import cython\n" + source.replace("    def lane(", f"    {decorator}\n    def lane(")


def compile_module(source: Path, target: Path) -> None:
    from Cython.Build import cythonize
    from setuptools import Distribution, Extension

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:  # other builds may be running
        typed = Path(scratch, *_PACKAGE.split("."), source.name)  # or its .pxd is not found
        typed.parent.mkdir(parents=True)
        typed.write_text(_with_c_types(source.read_text(encoding="utf-8")), encoding="utf-8")
        if source.with_suffix(".pxd").exists():
            shutil.copy(source.with_suffix(".pxd"), typed.parent)
        extension = Extension(f"{_PACKAGE}.{source.stem}", [str(typed)], extra_compile_args=_FLAGS)
        modules = cythonize(extension, include_path=[scratch], quiet=True, compiler_directives=_DIRECTIVES)
        build = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
        build.build_lib = build.build_temp = scratch
        build.ensure_finalized()
        build.run()
        Path(build.get_outputs()[0]).replace(target)


class CompileSimulator(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        package = Path(self.root, "src")
        compiled = runpy.run_path(str(package / "ridgeline/_serving/simulator/compiled.py"))
        for source in compiled["SOURCES"]:
            target = compiled["compiled_folder"]() / (source.stem + sysconfig.get_config_var("EXT_SUFFIX"))
            try:
                if not target.exists():
                    compile_module(source, target)
            except Exception as error:
                self.app.display_warning(f"{source.name} is not compiled, so simulations are slower: {error}")
                return
            if version != "editable":
                build_data["force_include"][str(target)] = str(target.relative_to(package))
                build_data.update(infer_tag=True, pure_python=False)
