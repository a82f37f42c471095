"""A `dataclass` that is quick to define.

The standard one compiles up to six methods for each class as it is imported, which was a third of a command's start.
This one leaves the fields to it, and compiles only `__init__`, at its first use.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)


def _init(cls: Any) -> Callable[..., None]:
    scope: dict[str, Any] = {"_MISSING": MISSING}
    positional: list[str] = []
    keywords: list[str] = []
    body = ["_values = self.__dict__"]
    for each in fields(cls):
        name, value, made = each.name, each.name, each.default_factory is not MISSING
        scope[f"_default_{name}"], scope[f"_make_{name}"] = each.default, each.default_factory
        if each.init:
            has_default = made or each.default is not MISSING
            (keywords if each.kw_only else positional).append(f"{name}=_default_{name}" if has_default else name)
            value = f"_make_{name}() if {name} is _MISSING else {name}" if made else name
        elif made or each.default is not MISSING:
            value = f"_make_{name}()" if made else f"_default_{name}"
        else:
            continue
        body.append(f"_values[{name!r}] = {value}")
    if hasattr(cls, "__post_init__"):
        body.append("self.__post_init__()")
    parameters = ["self", *positional, *(["*", *keywords] if keywords else [])]
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(body)}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]


class _InitAtFirstUse:
    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __get__(self, instance: object, kind: type | None = None) -> Any:
        self._owner.__init__ = init = _init(self._owner)
        return init if instance is None else partial(init, instance)


def _refuse(self: object, name: str, *_: object) -> None:
    raise FrozenInstanceError(f"cannot change field {name!r}")


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _getter(names: list[str]) -> Callable[[object], tuple[Any, ...]]:
    return attrgetter(*names) if names[1:] else lambda self: tuple(getattr(self, name) for name in names)


def _define(cls: Any, *, frozen: bool, eq: bool, kw_only: bool, repr: bool) -> Any:
    own = set(vars(cls))
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature, slowly
    inherits = dataclasses.is_dataclass(cls)  # then it checks that both are frozen, or neither
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, frozen=frozen and inherits, kw_only=kw_only)
    cls.__dataclass_params__.frozen = frozen
    methods: dict[str, object] = {"__init__": _InitAtFirstUse(cls)}
    if repr:
        methods["__repr__"] = _repr
    if frozen:
        methods["__setattr__"] = methods["__delattr__"] = _refuse
    if eq:
        compared = _getter([each.name for each in fields(cls) if each.compare])
        hashed = _getter([each.name for each in fields(cls) if (each.compare if each.hash is None else each.hash)])
        methods["__eq__"] = lambda a, b: compared(a) == compared(b) if type(a) is type(b) else NotImplemented
        methods["__hash__"] = (lambda self: hash(hashed(self))) if frozen else None
    for name in methods.keys() - own:
        setattr(cls, name, methods[name])
    return cls


@overload
def dataclass(cls: _Class, /) -> _Class: ...
@overload
def dataclass(
    *, frozen: bool = False, eq: bool = True, kw_only: bool = False, repr: bool = True
) -> Callable[[_Class], _Class]: ...
@dataclass_transform(field_specifiers=(dataclasses.field,))
def dataclass(
    cls: type | None = None, /, *, frozen: bool = False, eq: bool = True, kw_only: bool = False, repr: bool = True
) -> Any:
    define = partial(_define, frozen=frozen, eq=eq, kw_only=kw_only, repr=repr)
    return define(cls) if cls else define
