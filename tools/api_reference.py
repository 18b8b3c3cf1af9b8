"""Print docs/api.md from the docstrings: python -m tools.api_reference > docs/api.md"""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

MODULES = ("knnkern", "knnkern.course", "knnkern.loops", "knnkern.datasets", "knnkern.dask")


def plain_signature(member: Any) -> str:
    signature = inspect.signature(member)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in signature.parameters.items()
        if name != "self"
    ]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def entries(name: str, member: Any, level: int) -> Iterator[str]:
    if not member.__doc__:
        return
    signature = name.rpartition(".")[2]
    if callable(member) and not (inspect.isclass(member) and issubclass(member, Exception)):
        signature += plain_signature(member)
    text = inspect.cleandoc(member.__doc__)
    yield f"{'#' * level} `{name}`\n\n```text\n{signature}\n\n{text}\n```\n"
    if inspect.isclass(member):
        for attribute, value in vars(member).items():
            is_method = inspect.isfunction(value) or isinstance(value, property | classmethod)
            if is_method and not attribute.startswith("_"):
                yield from entries(f"{name}.{attribute}", getattr(member, attribute), level + 1)


def reference() -> str:
    parts = [
        "# API reference\n\nBuilt from the docstrings: "
        "`python -m tools.api_reference > docs/api.md`.\n"
    ]
    for module in map(importlib.import_module, MODULES):
        parts.append(f"## `{module.__name__}`\n\n{inspect.getdoc(module)}\n")
        # knnkern.__all__ leaves out the names that need scikit-learn.
        for name in dict.fromkeys([*module.__all__, *getattr(module, "_NEED_SKLEARN", ())]):
            if callable(member := getattr(module, name)):
                parts += entries(f"{module.__name__}.{name}", member, 3)
    return "\n".join(parts)


if __name__ == "__main__":
    print(reference(), end="")
