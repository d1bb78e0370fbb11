"""Spells `**options` out in docstrings and signatures, for `help` and for shells that complete from live objects."""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from . import _options

Documented = TypeVar("Documented", bound=Callable[..., Any])


@cache
def descriptions() -> dict[str, str]:
    """The line below each option. Python keeps those only in the source, which a frozen program may lack."""
    try:
        module = ast.parse(inspect.getsource(_options))
    except OSError:
        return {}
    lines: dict[str, str] = {}
    for group in module.body:
        for statement, following in pairwise(group.body if isinstance(group, ast.ClassDef) else []):
            match statement, following:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(line))):
                    lines.setdefault(name, line)
    return lines


def takes(options: type) -> Callable[[Documented], Documented]:
    """For a function or a class whose last parameter is `**options`, and whose docstring ends with its `Args:`."""

    def spell_out(documented: Documented) -> Documented:
        function = vars(documented)["__init__"] if isinstance(documented, type) else documented
        signature = inspect.signature(function)
        *named, rest = signature.parameters.values()
        lines = [inspect.cleandoc(documented.__doc__ or "")]
        for name, annotation in options.__annotations__.items():
            named.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
            lines.append(f"    {name}: {descriptions().get(name, '')}")
        vars(function)["__signature__"] = signature.replace(parameters=[*named, rest])
        documented.__doc__ = "\n".join(lines)
        return documented

    return spell_out
