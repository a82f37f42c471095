"""pydantic's side of `options`: the tables of files, a model for each table of options, and its errors in our words."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Protocol, Self, TypeVar, get_type_hints, runtime_checkable

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic_core import ErrorDetails

from ridgeline._base.errors import InputError, Problem, suggest
from ridgeline._base.option import Option
from ridgeline._base.units import parse_whole


class _UnknownKey(str):
    """Stands in for the value of an unknown key, and carries the suggestion."""


class Options(BaseModel):
    """A table in a file. None means not given, and an unknown key gets a suggestion."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, values: object) -> object:
        if not isinstance(values, Mapping):
            return values
        known = [field.alias or name for name, field in cls.model_fields.items()]
        given = {key: value for key, value in values.items() if value is not None}
        return {key: value if key in known else _UnknownKey(suggest(str(key), known)) for key, value in given.items()}


@runtime_checkable
class Declared(Protocol):
    """An `OptionTable`, which calls on this module and so cannot be imported by it."""

    options: ClassVar[dict[str, Option]]

    @classmethod
    def of(cls, values: Mapping[str, object]) -> Self: ...
    def model_copy(self, *, update: Mapping[str, object]) -> Self: ...
    def problems(self) -> Iterator[Problem]: ...


Whole = Annotated[int, BeforeValidator(lambda value: parse_whole(value))]
_Checked = TypeVar("_Checked", bound=BaseModel | Declared)


def _model(table: type[Declared], *names: str) -> type[Options]:
    types, fields = get_type_hints(table), dict[str, object]()
    for name in names:
        entry = table.options[name]
        default = Field() if entry.required else Field(default_factory=partial(getattr, entry, "default"))
        fields[name] = Annotated[types[name], BeforeValidator(entry.takes.read)], default
    return create_model(table.__name__, __base__=Options, **fields)  # type: ignore[call-overload]


model_of: Callable[..., type[Options]] = cache(_model)


def checked_as(table: type[Declared]) -> object:
    """The annotation with which pydantic makes a `table`."""

    def build(values: Options) -> Declared:
        built = table.of(vars(values))
        if problems := list(built.problems()):
            raise InputError(problems)
        return built

    return Annotated[model_of(table, *table.options), AfterValidator(build)]


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def _problems(error: ErrorDetails) -> list[Problem]:
    path = [str(part + 1) if isinstance(part, int) else part for part in error["loc"]]
    raised = error.get("ctx", {}).get("error")
    if isinstance(raised, InputError):
        return [Problem(p.cause, ".".join([*path, p.option] if p.option else path) or None) for p in raised.problems]
    if error["type"] == "extra_forbidden":
        cause = f"unknown key. {error['input']}"
    elif error["type"] == "missing":
        cause = "is required."
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"must be a table of keys, not {error['input']!r}."
    else:
        cause = f"{error['msg'].removeprefix('Value error, ')}; got {error['input']!r}."
    return [Problem(cause, ".".join(path) or None)]


def validated(declaration: type[_Checked], values: Mapping[str, object], file: object = None) -> _Checked:
    try:
        return _adapter(declaration).validate_python(values)
    except ValidationError as invalid:
        problems = [problem for error in invalid.errors() for problem in _problems(error)]
    if file is not None:
        problems = [Problem(f"{file}: {problem.describe()}") for problem in problems]
    raise InputError(problems)
