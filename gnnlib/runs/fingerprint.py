"""A fingerprint of a user's model, which serves as its revision.

It is taken from compiled code, since a class defined in a notebook has no source file, and a file can be
edited after it was imported. It follows the functions, classes and constants that the code names, and stops
at installed libraries. Comments, blank lines and a move to another cell leave it as it is.
"""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any


def fingerprint(module: type) -> str:
    parts = _Walk(module.__module__.partition(".")[0]).parts(module)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


class _Walk:
    def __init__(self, package: str) -> None:
        self.package = package
        self.seen: dict[int, Any] = {}  # holds each object, so that no other can take its id

    def is_users(self, module_name: str | None) -> bool:
        package = (module_name or "").partition(".")[0]
        if package == self.package:
            return True
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return not (package in sys.stdlib_module_names or package == "gnnlib" or "-packages" in file)

    def parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, bool | int | float | complex | str | bytes | None):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(part for item in value for part in self.parts(item))
        elif isinstance(value, tuple):
            for item in value:
                yield from self.parts(item)
        elif isinstance(value, CodeType):
            yield f"{value.co_code.hex()} {value.co_names}"
            yield from self.parts(value.co_consts)
        elif id(value) not in self.seen:
            self.seen[id(value)] = value
            yield from self.object_parts(value)

    def object_parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, list | dict):
            yield from self.parts(tuple(value.items() if isinstance(value, dict) else value))
        elif isinstance(value, staticmethod | classmethod):
            yield from self.parts(value.__func__)
        elif isinstance(value, property):
            yield from self.parts(value.fget)
        elif isinstance(value, partial):
            yield from self.parts((value.func, value.args, value.keywords))
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, type) and self.is_users(value.__module__):
            yield from self.parts(value.__bases__)
            for name, member in sorted(vars(value).items()):
                if _is_written(name, member):
                    yield from self.parts((name, member))
        elif isinstance(value, FunctionType) and self.is_users(value.__module__):
            yield from self.function_parts(inspect.unwrap(value))
        elif isinstance(value, type) or inspect.isroutine(value):
            yield f"{getattr(value, '__module__', '')}.{value.__name__}"
        else:
            yield from self.parts(type(value))
            if self.is_users(type(value).__module__):  # such as an object that holds a configuration
                yield from self.parts(getattr(value, "__dict__", None))

    def function_parts(self, function: FunctionType) -> Iterator[str]:
        yield from self.parts((function.__code__, function.__defaults__, function.__kwdefaults__))
        yield from self.parts(tuple(cell.cell_contents for cell in function.__closure__ or ()))
        attributes = sorted(set(_names(function.__code__, "LOAD_")))
        for name in sorted(set(_names(function.__code__, "LOAD_GLOBAL")) & set(function.__globals__)):
            value = function.__globals__[name]
            yield from self.parts(value)
            if isinstance(value, ModuleType) and self.is_users(value.__name__):
                yield from self.parts(tuple(vars(value)[a] for a in attributes if a in vars(value)))


def _is_written(name: str, member: Any) -> bool:
    """Whether the user wrote this member. Python, pickle and PyG add members of their own as they run."""
    if isinstance(member, FunctionType):
        return name not in ("propagate", "edge_updater", "collect", "edge_collect") and "_orig_" not in name
    return not (name.startswith("__") or name == "_abc_impl")


def _names(code: CodeType, opname: str) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname.startswith(opname) and isinstance(instruction.argval, str):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant, opname)
