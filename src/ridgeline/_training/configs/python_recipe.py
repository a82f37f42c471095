"""The keyword arguments in a torchtitan recipe, read from its syntax tree. The recipe is never run."""

import ast
from pathlib import Path

from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject
from ridgeline._base.script_words import UNKNOWN, arithmetic

# The calls whose arguments are settings, and the table that each fills.
_TABLES = {
    "Trainer.Config": "",
    "TrainingConfig": "training.",
    "ParallelismConfig": "parallelism.",
    "build_model_config": "model.",
    "LoRATransform": "lora.",
    "ContextParallelTransform": "context_parallel.",
}
_LONGEST_VALUE = 2000


def _table(node: ast.AST) -> str | None:
    name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    return next((table for call, table in _TABLES.items() if f".{name}".endswith(f".{call}")), None)


class _Function:
    def __init__(self, function: ast.FunctionDef) -> None:
        names = [argument.arg for argument in reversed(function.args.args)]
        self.names: dict[str, ast.expr] = dict(zip(names, reversed(function.args.defaults), strict=False))
        self.keys: dict[str, object] = {}
        for statement in function.body:
            self.read(statement)

    def number(self, node: ast.expr, depth: int = 0) -> str:
        """Its source, with each name replaced by what it was last given."""
        if isinstance(node, ast.Name) and node.id in self.names and depth < 4:
            return self.number(self.names[node.id], depth + 1)
        if isinstance(node, ast.BinOp) and (
            sign := {ast.Mult: "*", ast.Add: "+", ast.FloorDiv: "/"}.get(type(node.op))
        ):
            return f"({self.number(node.left, depth)}{sign}{self.number(node.right, depth)})"[:_LONGEST_VALUE]
        return ast.unparse(node)[:_LONGEST_VALUE]

    def value(self, node: ast.expr) -> object:
        """A call is kept as its source, since its name says what it chooses."""
        node = self.names.get(node.id, node) if isinstance(node, ast.Name) else node
        if isinstance(node, ast.Constant):
            return node.value if isinstance(node.value, str | int | float) else None
        if isinstance(node, ast.Call | ast.List | ast.Dict):
            return ast.unparse(node)[:_LONGEST_VALUE]
        number = arithmetic(self.number(node))
        return UNKNOWN + ast.unparse(node)[:_LONGEST_VALUE] if number is None else number

    def read(self, statement: ast.stmt) -> None:
        settled = isinstance(statement, ast.Assign | ast.AnnAssign | ast.Return | ast.Expr)  # not a branch or a loop
        for node in ast.walk(statement):
            found: dict[str, ast.expr] = {}
            if isinstance(node, ast.Call) and (table := _table(node)) is not None:
                found = {f"{table}{keyword.arg or '**'}": keyword.value for keyword in node.keywords}
                found |= {"model.flavor": node.args[0]} if table == "model." and node.args else {}
                self.keys |= {} if table else {"Trainer": True}
            elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Attribute):
                path = ast.unparse(target)
                found = {path if path.startswith(("training.", "parallelism.")) else path.partition(".")[2]: node.value}
            elif isinstance(node, ast.Assign) and isinstance(name := node.targets[0], ast.Name):
                self.names[name.id] = node.value if settled else ast.Attribute(name, "in_a_branch")
            for key, value in found.items():
                if _table(self.names.get(value.id, value) if isinstance(value, ast.Name) else value) is None:
                    self.keys[key] = self.value(value) if settled else f"{UNKNOWN}set in a branch"


def parse_recipes(text: str, path: Path) -> JsonObject:
    """Under `recipes`, the keys of each function that builds a `Trainer.Config` itself."""
    try:
        module = ast.parse(text)
        functions = {node.name: _Function(node).keys for node in module.body if isinstance(node, ast.FunctionDef)}
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{path}: cannot be read as Python: {str(error)[:200]}.") from None
    imported = (node.module or "" for node in module.body if isinstance(node, ast.ImportFrom))
    packages = {name.split(".")[2] for name in imported if name.startswith("torchtitan.models.")} - {"common"}
    family = {"model.name": packages.pop()} if len(packages) == 1 else {}
    recipes = {name: family | keys for name, keys in functions.items() if keys.pop("Trainer", False)}
    if not recipes:
        cause = "is Python, which is never run, and no function in it builds torchtitan's Trainer.Config"
        raise InputError(f"{path}: {cause}. Describe the job with flags.", "config")
    return {"recipes": recipes}


def chosen_recipe(values: JsonObject, path: Path, name: object = None) -> JsonObject:
    """Any other kind of config is passed on as it is."""
    if path.suffix.lower() != ".py":
        return values
    recipes = values["recipes"]
    if name not in recipes and (name or len(recipes) > 1):
        cause = f"its recipes that can be read are {', '.join(recipes)[:300]}"
        raise InputError(f"{path}: {cause}. Give a file with one, or a script that names one.", "config")
    return dict(recipes[name] if name else next(iter(recipes.values())))
