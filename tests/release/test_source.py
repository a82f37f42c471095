import ast
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest

import ridgeline
from ridgeline._spec.workload_tables import JOBS

SOURCE = Path(ridgeline.__file__).parent


def test_no_class_name_is_used_twice():
    files = defaultdict(list)
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(str(path.relative_to(SOURCE)))
    assert "InputError" in files
    assert {name: places for name, places in files.items() if len(places) > 1} == {}


# Each job's own code. The last two ask of something else: the kind of a measured run, and the phase of a pass.
OWN = (
    *("_plan/jobs", "_report/plan/jobs", "_training", "_serving", "_rl", "_diffusion"),
    *("_report/train", "_report/serve", "_report/deploy", "_report/diffusion.py"),
    *("_fit", "_cost/graph"),
)
JOB_CLASSES = {
    *(table.__name__ for table in JOBS.values()),
    *(import_module(f"ridgeline._plan.jobs.{name}").JOB.__name__ for name in JOBS),
    *(import_module(f"ridgeline._report.plan.jobs.{name}").REPORT.__name__ for name in JOBS),
    *("SteppedJob", "SteppedReport", "TrainResult", "ServeResult", "DiffusionResult", "DiffusionModel"),
}


def shared_sources():
    places = {path.relative_to(SOURCE).as_posix(): path for path in sorted(SOURCE.rglob("*.py"))}
    return {place: path.read_text("utf-8") for place, path in places.items() if not place.startswith(OWN)}


def words(node):
    fields = ("id", "attr", "value")
    return {word for part in ast.walk(node) for name in fields if isinstance(word := getattr(part, name, None), str)}


def asks_the_kind(node):
    match node:
        case ast.Call(func=ast.Name("isinstance" | "issubclass" | "hasattr" | "getattr"), args=[_, kind, *_]):
            return words(kind) & {*JOB_CLASSES, *JOBS}
        case ast.Compare(ops=[ast.In() | ast.NotIn()]) if "options" in words(node):  # whether a table has a key
            return False
        case ast.Compare() | ast.MatchValue() | ast.MatchClass():
            return words(node) & {*JOB_CLASSES, *JOBS}
        case ast.If(test=ast.Attribute(attr=name)) | ast.IfExp(test=ast.Attribute(attr=name)):
            return name in JOBS
        case ast.UnaryOp(op=ast.Not(), operand=ast.Attribute(attr=name)):
            return name in JOBS
        case ast.BoolOp(values=values):
            return any(getattr(value, "attr", None) in JOBS for value in values)
        case ast.ImportFrom(module=str(module), col_offset=0):  # under TYPE_CHECKING it only names a field's type
            return module.startswith(("ridgeline._plan.jobs.", "ridgeline._report.plan.jobs."))
    return False


def questions(text):
    return [node for node in ast.walk(ast.parse(text)) if asks_the_kind(node)]


@pytest.mark.parametrize(
    "line",
    [
        "isinstance(job, Serving | Diffusion)",
        "type(job) is Reinforcement",
        "run.serving is None",
        "a if tables.rl else b",
        "tables.training or tables.serving",
        "workload.job_table in ('training', 'rl')",
        "model.kind == 'diffusion'",
        "match table:\n  case 'serving': pass",
        "from ridgeline._plan.jobs.serving import Serving",
    ],
)
def test_each_way_to_ask_for_the_kind_of_job_is_seen(line):
    assert questions(line)


def test_only_a_jobs_own_modules_ask_what_kind_it_is():
    asking = [place for place, text in shared_sources().items() for _ in questions(text)]
    picks_a_handler = ["_api/memory.py", "_api/serve.py"]  # once each, by the kind of model
    describes_models = ("_spec/model.py", "_spec/models/")
    assert [place for place in asking if not place.startswith(describes_models)] == picks_a_handler


def test_the_page_names_no_kind_of_job():
    for path in (SOURCE / "_ui/static").glob("*.js"):
        assert not [name for name in JOBS if f'"{name}"' in path.read_text("utf-8")], path.name


def test_what_the_benchmarks_and_tools_import_is_there():
    """No test runs them, so a name that only they use looks dead."""
    root, missing = Path(__file__).parents[2], []
    for path in (*root.glob("benchmarks/**/*.py"), *root.glob("tools/*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ridgeline"):
                names = [each.name for each in node.names]
                module = __import__(node.module, fromlist=names)
                missing += [f"{path.name}: {name}" for name in names if not hasattr(module, name)]
    assert missing == []
