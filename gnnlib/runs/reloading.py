"""Loading a user's model anew once she has edited its files.

Python imports a file once. In a running kernel, an edited model would keep its old code, and with it its old
fingerprint and its old scores.
"""

import ast
import hashlib
import marshal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from importlib.util import resolve_name
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from gnnlib.errors import InputError
from gnnlib.runs.fingerprint import is_library, reached

Stamps = dict[str, str]  # the hash of each module's source, by the module's name

PYC_HEADER = 16  # bytes

_stamps: WeakKeyDictionary[ModuleType, Stamps] = WeakKeyDictionary()  # of each module and its imports
_reloaded: WeakSet[ModuleType] = WeakSet()
_replaced: WeakSet[Any] = WeakSet()  # the classes and functions that reloading has superseded


def refresh(*values: Any) -> None:
    """Reload each edited file among the user's files that define `values`, and those that they import."""
    files = _Files(home for home in map(_home, values) if home)
    for module in files.sources:
        files.refresh(module)


def current_class(model: type) -> type:
    """`model` as its files define it now."""
    refresh(*reached(model))
    if (home := _home(model)) in _reloaded and "<locals>" not in model.__qualname__:
        try:
            model = attrgetter(model.__qualname__)(home)
        except AttributeError:
            raise InputError(f"{model.__module__} no longer defines {model.__qualname__}.") from None
    for part in reached(model):
        if (home := _home(part)) in _reloaded and _is_superseded(part, home):
            raise InputError(
                f"{model.__name__} uses {part.__qualname__} as it was before {home.__file__} was edited. "
                f"That file is now loaded anew, so run the cells that import it and define {model.__name__} "
                "again."
            )
    return model


def stamps(model: type) -> Stamps:
    """The files behind `model`, as this process has loaded them."""
    home = _home(model)
    return _stamps.get(home, {}) if home else {}


def same_class(model: type, wanted: Stamps) -> type:
    """In a worker, which imports files for itself: `model` from the files that the caller had."""
    if wanted and (not stamps(model) or _differ(stamps(model), wanted)):
        model = current_class(model)
        if _differ(stamps(model), wanted):
            raise InputError(
                f"A worker has another version of the files of {model.__name__}. Were they edited just now?"
            )
    return model


def _differ(first: Stamps, second: Stamps) -> bool:
    """An import inside a function adds a module later on, so only the modules in both are compared."""
    return any(first[name] != second[name] for name in first.keys() & second.keys())


def _home(value: Any) -> Any:
    """The module that defines `value`, if that is a plain source file of the user's, or else None."""
    if isinstance(value, type | FunctionType):
        value = sys.modules.get(value.__module__)
    if not isinstance(value, ModuleType) or value.__name__ == "__main__" or is_library(value.__name__):
        return None
    # Another loader, such as pytest's, changes the code as it imports it.
    plain = type(getattr(value, "__loader__", None)) is SourceFileLoader
    return value if plain and Path(getattr(value, "__file__", "")).is_file() else None


class _Files:
    """Some of a user's modules and all of hers that they import, as they are on disk at this moment."""

    def __init__(self, modules: Iterable[ModuleType]) -> None:
        self.sources: dict[ModuleType, bytes] = {}  # each module comes after those that it imports
        self.imports: dict[ModuleType, list[ModuleType]] = {}
        for module in modules:
            self._read(module)
        self.hashes = {module: hashlib.sha256(source).hexdigest() for module, source in self.sources.items()}

    def _read(self, module: ModuleType) -> None:
        if module in self.imports:
            return
        source = Path(str(module.__file__)).read_bytes()
        try:
            names = _imported_names(source, module.__package__)
        except (SyntaxError, ImportError) as error:
            raise _unloadable(module, error) from error
        self.imports[module] = [home for name in names if (home := _home(sys.modules.get(name)))]
        for other in self.imports[module]:
            self._read(other)
        self.sources[module] = source

    def refresh(self, module: ModuleType) -> None:
        """Load `module` anew if its file, or one that it imports, has changed."""
        used = [module]
        for each in used:
            used += [other for other in dict.fromkeys(self.imports[each]) if other not in used]
        now = {each.__name__: self.hashes[each] for each in used}
        if module in _stamps:
            edited = _differ(_stamps[module], now)
        else:
            edited = _was_edited_unseen(module) or any(each in _reloaded for each in used)
        if edited:
            _reload(module, self.sources[module])
        _stamps[module] = now


def _was_edited_unseen(module: Any) -> bool:
    """For a module met for the first time: whether its file differs from what Python compiled."""
    code = _code_on_disk(module)
    if not sys.dont_write_bytecode:
        with suppress(OSError, AttributeError, TypeError, ValueError, EOFError):  # no readable bytecode
            if marshal.loads(Path(module.__cached__).read_bytes()[PYC_HEADER:]) != code:
                return True
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    return _has_other_code([member for owner in (module, *classes) for member in vars(owner).values()], code)


def _is_superseded(value: Any, module: ModuleType) -> bool:
    """Whether `value` dates from before `module` was loaded anew."""
    if "<locals>" in getattr(value, "__qualname__", ""):  # a function made it, so the module never held it
        return _has_other_code([value], _code_on_disk(module))
    return value in _replaced


def _has_other_code(values: list[Any], code: CodeType) -> bool:
    """Whether a function in `values` comes from an earlier version of the file that compiles to `code`."""
    held = {value.__code__ for value in values if isinstance(value, FunctionType)}
    return any(each.co_filename == code.co_filename for each in held - set(_nested(code)))


def _reload(module: Any, source: bytes) -> None:
    """Unlike `importlib.reload`, this keeps no name that the file has ceased to define."""
    # Bytecode goes by a file's size and second, so a worker could take it for current after a quick edit.
    with suppress(OSError, AttributeError, TypeError):
        Path(module.__cached__).unlink()
    # PyG generates a module for each layer's `propagate`, and would reuse it for the new class.
    for name in list(sys.modules):
        if name.startswith(f"{module.__name__}_") and name.endswith(("_propagate", "_edge_updater")):
            del sys.modules[name]
    namespace = vars(module)
    before = dict(namespace)
    for name, value in before.items():
        if not (name.startswith("__") or isinstance(value, ModuleType)):  # a package holds its modules
            del namespace[name]
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), namespace)
    except Exception as error:  # it is the user's code, which can raise anything
        namespace.update(before)
        raise _unloadable(module, error) from error
    _replaced.update(v for v in before.values() if isinstance(v, type | FunctionType) and _home(v) is module)
    _reloaded.add(module)
    print(f"Loaded {module.__file__} anew, after an edit.", file=sys.stderr)


def _unloadable(module: ModuleType, error: Exception) -> InputError:
    return InputError(f"Cannot load {module.__file__} after its edit ({type(error).__name__}: {error}).")


@lru_cache(maxsize=256)
def _imported_names(source: bytes, package: str | None) -> list[str]:
    """Every name that an import statement in `source` could mean as a module."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names


def _code_on_disk(module: Any) -> CodeType:
    return compile(Path(module.__file__).read_bytes(), module.__file__, "exec", dont_inherit=True)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
