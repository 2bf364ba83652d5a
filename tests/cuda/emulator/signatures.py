"""Reads call signatures from the real CuPy, so that only what it accepts is accepted."""

import functools
import inspect
import re


@functools.cache
def real_signature(function):
    """The signature of a CuPy callable; a Cython one has it as its docstring's first line."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        pass
    listed = re.match(r"[\w.]+\((.*)\)", function.__doc__.lstrip())[1]
    parameters, kind = [], inspect.Parameter.POSITIONAL_OR_KEYWORD
    for text in re.sub(r"\([^()]*\)", "None", listed).split(","):
        declaration, has_default, _ = text.strip().partition("=")
        name = (re.findall(r"\w+", declaration.partition(":")[0]) or [None])[-1]
        if declaration.startswith("**"):
            parameters.append(inspect.Parameter(name, inspect.Parameter.VAR_KEYWORD))
        elif declaration.startswith("*"):
            kind = inspect.Parameter.KEYWORD_ONLY
            if name:
                parameters.append(inspect.Parameter(name, inspect.Parameter.VAR_POSITIONAL))
        elif name:
            default = None if has_default else inspect.Parameter.empty
            parameters.append(inspect.Parameter(name, kind, default=default))
    return inspect.Signature(parameters)


def bind(name, function, args, kwargs):
    """The arguments by CuPy's names for them, or the TypeError that CuPy would raise."""
    try:
        return real_signature(function).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"cupy's {name}(): {error}") from None
