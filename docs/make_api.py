"""Write api.md, beside this file, from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import einloom as el
from einloom import nn
from einloom.api.plans import RunnablePlan
from einloom.api.signature import Held
from einloom.graph.operators import Operators

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

<!-- Written by `./dev docs`. Change the docstrings, not this page. -->

`SparseTensor`, `BlockTensor` and `DistTensor` also have `shape`, `ndim`, `size`, `dtype` and the
[operations of a program](programs.md#operations)."""

# Classes whose objects come from a function, and members that serve einloom's other modules.
NOT_CONSTRUCTED = {"ALSModel", "CPModel", "DistTensor", "Family", "Plan", "Program", "TuckerModel"}
INTERNAL = {"adjacency", "balanced", "between", "extra_repr", "mode_number", "normalised", "prepared", "room"}
INTERNAL |= {"reset_parameters", "schedule", "toured"}


def page() -> str:
    parts = [HEAD]
    for module, prefix in ((el, "el"), (nn, "nn")):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            parts += _entry(f"{prefix}.{name}", getattr(module, name))
    return "\n\n".join(parts) + "\n"


def _entry(name: str, value: object) -> Iterator[str]:
    if not value.__doc__:
        raise ValueError(f"{name} has no docstring")
    yield f"### {name}"
    if value.__name__ not in NOT_CONSTRUCTED:
        yield f"`{name}{_parameters(value)}`"
    yield re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", inspect.cleandoc(value.__doc__), flags=re.MULTILINE)
    if inspect.isclass(value) and (members := dict(_members(RunnablePlan if value is el.Plan else value))):
        yield "\n".join(members[name] for name in sorted(members))


def _members(kind: type) -> Iterator[tuple[str, str]]:
    """Its methods and properties, without their examples. A subclass's come last."""
    texts: dict[str, str] = {}
    for owner in reversed(kind.__mro__):
        if not owner.__module__.startswith("einloom") or owner in (Operators, Held) or issubclass(owner, tuple):
            continue
        for name, member in vars(owner).items():
            if hasattr(member, "__get__") and name[0] != "_" and name not in INTERNAL:
                parameters = _parameters(method) if callable(method := getattr(owner, name)) else ""
                text = texts[name] = " ".join((member.__doc__ or texts.get(name, "")).partition(">>>")[0].split())
                yield name, f"- `{name}{parameters}`" + f": {text}" * bool(text)


def _parameters(function: object) -> str:
    plain = [
        own.replace(annotation=own.empty, default=own.default.__name__ if _is_type(own) else own.default)
        for own in inspect.signature(function).parameters.values()
        if own.name != "self"
    ]
    return str(inspect.Signature(plain))


def _is_type(parameter: inspect.Parameter) -> bool:
    return inspect.isclass(parameter.default) and parameter.default is not parameter.empty


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
