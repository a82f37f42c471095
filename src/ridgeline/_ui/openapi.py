"""The description of the public routes, from the tables of options."""

import inspect

from ridgeline._base.option_table import SWITCH, Option
from ridgeline._spec.commands import COMMANDS
from ridgeline._ui.access import Access, accesses

_TEXT = {"type": "string"}
_FILE = {
    "type": "object",
    "description": "A file, sent whole. It is removed when the answer is given.",
    "properties": {"name": _TEXT, "text": _TEXT, "base64": _TEXT},
    "required": ["name"],
}
_PROBLEM = {"type": "object", "properties": {"option": {"type": ["string", "null"]}, "cause": _TEXT}}
_REFUSAL = {"type": "object", "properties": {"problems": {"type": "array", "items": _PROBLEM}}}
_ANSWER = {
    "type": "object",
    "properties": {
        "schema": {"type": "integer"},
        "feasible": {"type": "boolean"},
        "warnings": {"type": "array", "items": _TEXT},
    },
    "additionalProperties": True,
}
_OF_PLAN = {
    "file": {"anyOf": [{"type": ["object", "array"]}, _FILE], "description": "A workload's tables, or its file."},
    "set": {"type": ["object", "array"], "description": "TABLE.KEY and its value, in place of the workload's."},
}


def _schema(entry: Option, access: Access) -> dict[str, object]:
    if entry.takes is SWITCH:
        return {"type": "boolean", "description": entry.description}
    typed = {"type": ["string", "number"]}
    by_access: dict[Access, list[object]] = {
        "file": [_FILE],
        "name-or-file": [typed, _FILE],
        "table": [_TEXT, {"type": "object"}],
    }
    kinds = by_access.get(access, [typed])
    listed = [{"type": "array", "items": {"anyOf": kinds}}] if entry.takes.many or access == "name-or-file" else []
    return {"anyOf": [*kinds, *listed], "description": entry.description}


def _content(schema: object) -> dict[str, object]:
    return {"content": {"application/json": {"schema": schema}}}


def operation(command: str) -> dict[str, object]:
    table = COMMANDS[command]
    taken = {name: access for name, access in accesses(table).items() if access != "refused"}
    properties = {name: _schema(table.options[name], access) for name, access in taken.items()}
    arguments = {
        "type": "object",
        "properties": properties | (_OF_PLAN if command == "plan" else {}),
        "required": [name for name in taken if table.options[name].required],
        "additionalProperties": False,
    }
    return {
        "operationId": command,
        "summary": inspect.cleandoc(table.__doc__ or "").partition("\n")[0],
        "requestBody": {"required": True, **_content(arguments)},
        "responses": {
            "200": {"description": f"What `ridgeline {command} --json` prints, feasible or not.", **_content(_ANSWER)},
            "413": {"description": "The request is too large.", **_content(_REFUSAL)},
            "422": {"description": "Bad input, with every mistake.", **_content(_REFUSAL)},
            "504": {"description": "The time-out passed.", **_content(_REFUSAL)},
        },
    }
