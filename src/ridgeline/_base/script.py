"""Reads a shell script as text, for the commands that it would run. Nothing is run, and no variable is looked up.

The script is taken as called with no arguments, so `${NAME:-default}` is its default. A word that only running it
could settle, or that only one side of such a branch holds, carries the mark `UNKNOWN`.
"""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import read_text
from ridgeline._base.script_words import UNKNOWN, Variables, passes_test, text_of

_MOST_STEPS = 100_000
_LOOPS = ("for_statement", "c_style_for_statement", "while_statement")
_CALLERS = ("srun", "bash", "sh", "exec")
_CLAUSES = ("elif_clause", "else_clause")


@dataclass
class Script:
    commands: list[list[str]] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)  # the files that its here-documents make
    slurm: dict[str, str] = field(default_factory=dict)  # its #SBATCH options
    defaulted: list[str] = field(default_factory=list)  # variables that were taken to be unset


def _merged(sides: list[list[str]]) -> list[str]:
    """What several branches leave in one variable: their common start, and then the rest of each in doubt."""
    split = sides if all(side == sides[0] for side in sides) else [" ".join(side).split() for side in sides]
    shared = len(list(takewhile(lambda words: len(set(words)) == 1, zip(*split, strict=False))))
    return [*split[0][:shared], *(UNKNOWN + word.lstrip(UNKNOWN) for side in split for word in side[shared:])]


class _Walk:
    def __init__(self, path: Path, script: Script) -> None:
        self.path, self.script = path, script
        self.variables = Variables(script.defaulted)
        self.functions: dict[str, Node] = {}
        self.steps = 0

    def source(self, text: str, place: Path) -> None:
        root = Parser(Language(tree_sitter_bash.language())).parse(text.encode(errors="replace") + b"\n").root_node
        broken = root
        while broken.has_error and (inner := next((node for node in broken.children if node.has_error), None)):
            broken = inner
        if root.has_error:
            raise InputError(f"{place}: cannot be read as a shell script, from line {broken.start_point.row + 1}.")
        self.run(root)

    def run(self, node: Node) -> bool | None:
        """Whether the statement succeeds, where the text says."""
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise InputError(f"{self.path}: has more than {_MOST_STEPS:,} statements once its functions are expanded.")
        match node.type:
            case "variable_assignment":
                self.variables.assign(node)
                return None if "$(" in text_of(node).replace("$((", "") else True
            case "command":
                return self.command(node)
            case "test_command":
                return passes_test(self.variables.operands(node)[1:-1])
            case "negated_command":
                return {True: False, False: True, None: None}[self.run(node.named_children[0])]
            case "compound_statement" if node.children[0].type == "((":
                return self.variables.compute(text_of(node)[2:-2])
            case "list":
                return self.chain(node.children[0], node.children[1].type == "&&", node.children[-1])
            case "if_statement":
                self.conditional([node, *(child for child in node.children if child.type in _CLAUSES)])
            case "case_statement":
                self.case(node)
            case "function_definition":
                self.functions[text_of(node.named_children[0])] = node.named_children[-1]
            case "redirected_statement":
                self.here_document(node)
                return self.run(node.named_children[0])
            case "unset_command":
                for name in node.named_children:
                    self.variables.values.pop(text_of(name), None)
            case loop if loop in _LOOPS:
                if counter := node.child_by_field_name("variable"):
                    self.variables.values[text_of(counter)] = [f"{UNKNOWN}${text_of(counter)}"]
                self.either([node.named_children[-1:], []])
            case _:
                self.run_all(node.named_children)
        return None

    def run_all(self, nodes: Iterable[Node]) -> bool | None:
        return [None, *(self.run(node) for node in nodes if node.type != "comment")][-1]

    def either(self, branches: list[list[Node]], rest: list[Node] | None = None) -> None:
        """Branches of which the text does not say which runs. `rest` is one more: the later clauses of an `if`."""
        before, outcomes = self.variables.values, []
        for branch in [*branches, *([] if rest is None else [rest])]:
            self.variables.values, first = dict(before), len(self.script.commands)
            if branch is rest:
                self.conditional(rest)
            else:
                self.run_all(branch)
            if not any(words[0] == "exit" for words in self.script.commands[first:]):
                outcomes.append(self.variables.values)
        outcomes = outcomes or [before]
        names = {name for outcome in outcomes for name in outcome}
        self.variables.values = {name: _merged([outcome.get(name, []) for outcome in outcomes]) for name in names}

    def chain(self, left: Node, needs_success: bool, right: Node) -> bool | None:
        passed = self.run(left)
        if passed is not None:
            return self.run(right) if passed == needs_success else passed
        if right.type == "test_command":
            return None if self.run(right) in (None, needs_success) else not needs_success
        self.either([[right], []])
        return None

    def conditional(self, clauses: list[Node]) -> None:
        if not clauses:
            return
        parts = [child for child in clauses[0].children if child.type not in _CLAUSES]
        then = next((index for index, part in enumerate(parts) if part.type == "then"), 0)
        passed = self.run_all(part for part in parts[:then] if part.is_named) if then else True
        body = [part for part in parts[then:] if part.is_named]
        if passed is None:
            self.either([body], clauses[1:])
        elif passed:
            self.run_all(body)
        else:
            self.conditional(clauses[1:])

    def case(self, node: Node) -> None:
        subject, bodies = self.variables.text(node.named_children[0]), []
        for item in (child for child in node.named_children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            bodies.append([child for child in item.named_children if child not in patterns])
            if UNKNOWN not in subject and any(fnmatch.fnmatchcase(subject, self.variables.text(p)) for p in patterns):
                self.run_all(bodies[-1])
                return
        if UNKNOWN in subject:
            self.either([*bodies, []])

    def here_document(self, node: Node) -> None:
        inside = [child for part in node.named_children for child in (part, *part.named_children)]
        body = next((part for part in inside if part.type == "heredoc_body"), None)
        target = next((part.named_children[-1] for part in inside if part.type == "file_redirect"), None)
        if body and target:
            self.script.written[self.variables.text(target)] = self.variables.quoted(body)

    def command(self, node: Node) -> bool | None:
        parts = [part for part in node.named_children if part.type not in ("variable_assignment", "comment")]
        words = [word for part in parts for word in self.variables.words(part)]
        if not words:
            return None
        name, *arguments = words
        if name in ("true", "false"):
            return name == "true"
        if name == "test":
            return passes_test(arguments)
        if name == "let":
            return self.variables.compute(" ".join(arguments))
        if name in self.functions:
            outer = self.variables.arguments
            self.variables.arguments = arguments
            self.run(self.functions[name])
            self.variables.arguments = outer
        elif name in ("source", ".") and arguments:
            self.include(arguments[0])
        elif called := next((word for word in words if word.endswith(".sh") and name in (word, *_CALLERS)), None):
            self.script.commands.append(words)
            self.variables.arguments = words[words.index(called) + 1 :]
            self.include(called)
        else:
            self.script.commands.append(words)
        return None

    def include(self, name: str) -> None:
        """Only a file beside the script: others set up the environment, and are seldom on this machine."""
        beside = self.path.parent / name.rpartition("/")[2]
        if beside.suffix in (".sh", ".env") and beside != self.path and beside.is_file():
            self.source(read_text(beside, limits.JOB_CONFIG_BYTES), beside)


def _slurm_options(text: str) -> dict[str, str]:
    options = re.findall(r"(?m)^#SBATCH[ \t]+(--[\w-]+|-\w)[= \t]*([^\s#]*)", text)
    return {{"-N": "--nodes", "-G": "--gpus"}.get(name, name): value for name, value in options}


def parse_script(text: str, path: Path) -> Script:
    script = Script(slurm=_slurm_options(text))
    walk = _Walk(path, script)
    gpus = script.slurm.get("--gpus-per-node") or script.slurm.get("--gres", "")
    counts = {
        ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"): script.slurm.get("--nodes", ""),
        ("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"): gpus.rpartition(":")[2],
    }
    for names, count in counts.items():
        if count.isdecimal():
            walk.variables.values |= {name: [count] for name in names}
    try:
        walk.source(text, path)
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply to read, or has a function that calls itself.") from None
    except OverflowError as error:
        raise InputError(f"{path}: {error}") from None
    return script
