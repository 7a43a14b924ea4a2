"""A method as a config names it: building it, describing its code, and taking one from a Python call."""

import ast
import difflib
import hashlib
import inspect
import json
import logging
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.utils import get_class

from carom.config.compose import build
from carom.errors import InputError
from carom.methods.interface import GradientOnly, Method
from carom.methods.training_free import TrainingFree
from carom.records.identity import digest

log = logging.getLogger(__name__)

# The first release's configs told these from each other by name alone. Each with its `middles`.
RELEASED_BILLIARDS = {"boa": False, "carom": True}

# Classes that a Python call gave, by their `_target_`. One from a notebook or a function cannot be imported.
_given: dict[str, type] = {}


@dataclass(frozen=True)
class NamedMethod:
    """A method, with the name and the arguments that its config gave it."""

    name: str
    rule: Method | TrainingFree
    arguments: dict[str, Any] = field(default_factory=dict)
    code: dict[str, Any] = field(default_factory=dict)


def plays_billiards(section: dict[str, Any]) -> bool:
    """Whether a `method` section describes the billiard. It refuses one that describes nothing."""
    if not isinstance(section.get("name"), str):
        raise InputError("The method's YAML needs a name, in a line such as `name: my_method`.")
    if "_target_" in section:
        return False
    if "middles" in section or section["name"] in RELEASED_BILLIARDS:
        return True
    raise InputError(
        f"The YAML of the method {section['name']} has no _target_, only {', '.join(section)}. Name its "
        "class, as in `_target_: my_module.MyMethod`. For the billiard, write `middles: false`."
    )


def class_of(section: dict[str, Any]) -> Any:
    target = section["_target_"]
    try:
        return _given.get(target) or get_class(target)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"The class {target} of {section['name']} cannot be imported ({error.__cause__ or error}). "
            "Its file must be installed, or in a folder that PYTHONPATH names."
        ) from error


def build_method(section: dict[str, Any], key: str) -> NamedMethod:
    arguments = dict(section)
    name, target, kind = arguments.pop("name"), arguments.pop("_target_"), class_of(section)
    if "search" not in inspect.signature(kind).parameters and isinstance(arguments.get("search"), dict):
        # The ranges of sweep=random are no argument, and no part of a run's identity.
        del arguments["search"]
    rule: Any = build(kind, arguments, key)
    if not isinstance(rule, Method | TrainingFree):
        if not hasattr(rule, "gradient"):
            raise InputError(f"{target} is no method: it must subclass carom.Method, or have `gradient`.")
        rule = GradientOnly(rule)
    elif isinstance(rule, Method):
        _warn_of_misspelt_hooks(kind)
    return NamedMethod(name, rule, arguments, _code_of(kind))


def register_method(method: object) -> str:
    """Makes a class or an instance an option of the `method` group, and returns that option's name.

    As in scikit-learn, an instance keeps each argument of its constructor under the same name.
    """
    kind = method if isinstance(method, type) else type(method)
    arguments = {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        value = parameter.default if method is kind else getattr(method, name, parameter.empty)
        try:
            arguments[name] = json.loads(json.dumps(value, default=lambda number: number.item()))
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"Give an instance of {kind.__name__} that keeps its argument as self.{name}, and as text, a "
                "number or a list of those. Make anything else in setup."
            ) from error
    if method is not kind:
        _require_rebuilt(method, kind(**arguments))
    target = f"{kind.__module__}.{kind.__qualname__}"
    _given[target] = kind
    label = getattr(kind, "name", None) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower()
    space = getattr(method, "search", None)
    section = {"name": label, "_target_": target, **({"search": space} if isinstance(space, dict) else {})}
    section |= arguments
    ConfigStore.instance().store(group="method", name=(option := f"given_{digest(section)}"), node=section)
    return option


def _require_rebuilt(given: object, rebuilt: object) -> None:
    """Refuses an instance whose plain attributes do not follow from its arguments."""
    for name, value in getattr(given, "__dict__", {}).items():
        if isinstance(value, bool | int | float | str) and getattr(rebuilt, name, None) != value:
            raise InputError(
                f"A run builds its own {type(given).__name__} from the constructor's arguments, which does "
                f"not give {name}={value!r}. Pass every setting to it, and store each unchanged."
            )


def _warn_of_misspelt_hooks(kind: type) -> None:
    hooks = [name for name, member in vars(Method).items() if callable(member) and name[0] != "_"]
    unused = [hook for hook in hooks if getattr(kind, hook) is getattr(Method, hook)]
    own = [name for name, member in vars(kind).items() if callable(member) and name[0] != "_"]
    for name in (name for name in own if name not in hooks):
        if nearest := difflib.get_close_matches(name, unused, n=1, cutoff=0.85):
            log.warning(f"warning: {kind.__name__}.{name} is no hook. Did you mean {nearest[0]}?")
        elif unused == hooks:
            log.warning(f"warning: {kind.__name__}.{name} is no hook, and with none the method is ERM.")


@cache
def _code_of(kind: type) -> dict[str, Any]:
    """Names a class, and hashes its source with that of its bases from outside carom and its libraries."""
    libraries = {"carom", "torch", *sys.stdlib_module_names} - {"__main__"}
    own = [kind, *(base for base in kind.__mro__[1:] if base.__module__.partition(".")[0] not in libraries)]
    source = "\n".join(dict.fromkeys(map(_source_of, own)))
    return {
        "class": kind.__qualname__,
        "source": hashlib.sha256(source.encode(errors="backslashreplace")).hexdigest()[:16],
        "shipped": kind.__module__.startswith("carom."),
    }


def _source_of(kind: type) -> str:
    """The class's file without comments, docstrings and layout. In a script, only the class's own code."""
    path = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    if kind.__module__ == "__main__" or path.suffix != ".py" or not path.is_file():
        passed_over = ("__doc__", "__firstlineno__", *["search"] * isinstance(vars(kind).get("search"), dict))
        body = [value for name, value in vars(kind).items() if name not in passed_over]
        members = [inspect.unwrap(getattr(value, "fget", value)) for value in body]
        return repr([_compiled(getattr(member, "__code__", member)) for member in members])
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and node
        if documented and ast.get_docstring(documented) is not None:
            del documented.body[0]
        if isinstance(node, ast.ClassDef):
            # Its ranges for the random search change no run.
            node.body = [line for line in node.body if not re.match(r"search(: .*)? = \{", ast.unparse(line))]
    return ast.unparse(tree)


def _compiled(value: object) -> object:
    """Code without its file's name and line numbers, a constant as it is, and None for any other object."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _compiled(value.co_consts)
    if isinstance(value, tuple):
        return [_compiled(item) for item in value]
    return value if isinstance(value, bool | int | float | str) else None
