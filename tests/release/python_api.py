"""Reads the Python API: what each public module lists in `__all__`, with members and parameters."""

import ast
import enum
import importlib
import inspect
import pkgutil

# Python's syntax fixes the parameters of these.
PROTOCOLS = {"__enter__", "__iter__", "__len__", "__getitem__"}


class Default:
    """Prints a default value as an expression that is the same in every run."""

    def __init__(self, value):
        self.value = value

    def __repr__(self):
        if isinstance(self.value, enum.Enum):
            return f"{type(self.value).__name__}.{self.value.name}"
        return "..." if "<" in repr(self.value) else repr(self.value)


def parameters(function):
    """Such as `(a, b=1, *, c=None)`. Annotations are left out: a wider one breaks no caller."""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty, default=Default(each.default))
        if each.default is not each.empty
        else each.replace(annotation=each.empty)
        for each in signature.parameters.values()
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def kind_of(value):
    return parameters(value) if inspect.isroutine(value) and callable(value) else "attribute"


def describe_class(path, kind, package):
    yield path, "class"
    for base in kind.__mro__[1:-1]:
        if not base.__name__.startswith("_") and base.__module__ not in ("enum", "typing", "abc"):
            yield f"{path} is {base.__name__}", "base"
    if issubclass(kind, enum.Enum):
        yield from ((f"{path}.{name}", repr(member.value)) for name, member in kind.__members__.items())
        return
    if issubclass(kind, tuple):
        yield f"{path} unpacks as", " ".join(kind._fields)
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == package]
    for name in {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}:
        if name in PROTOCOLS:
            yield f"{path}.{name}", "method"
        elif not name.startswith("_") or name in ("__init__", "__dlpack__"):
            yield f"{path}.{name}", kind_of(getattr(kind, name, None))


def describe(module):
    for name in module.__all__:
        path, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.isclass(value):
            yield from describe_class(path, value, module.__name__.partition(".")[0])
        else:
            yield path, kind_of(value)


def facts():
    package = importlib.import_module("mailfab")
    names = [each.name for each in pkgutil.iter_modules(package.__path__) if not each.name.startswith("_")]
    modules = [package, *(importlib.import_module(f"mailfab.{name}") for name in names)]
    return dict(fact for module in modules if hasattr(module, "__all__") for fact in describe(module))


def read_parameters(text):
    """(positional, keyword-only and starred), each as a list of (name, default or None)."""
    given = ast.parse(f"def f{text}: pass").body[0].args
    names = [f"{each.arg}/" for each in given.posonlyargs] + [each.arg for each in given.args]
    defaults = [None] * (len(names) - len(given.defaults)) + given.defaults
    named = [each.arg for each in given.kwonlyargs]
    starred = [(stars, "") for stars, each in (("*", given.vararg), ("**", given.kwarg)) if each]

    def paired(names, defaults):
        return [(name, value and ast.unparse(value)) for name, value in zip(names, defaults, strict=True)]

    return paired(names, defaults), paired(named, given.kw_defaults) + starred


def is_kept(old, new):
    """A function may gain parameters that have defaults, where they move no other."""
    if old == new or not (old.startswith("(") and new.startswith("(")):
        return old == new
    (old_placed, old_named), (placed, named) = read_parameters(old), read_parameters(new)
    added = {*placed, *named} - {*old_placed, *old_named}
    in_place = placed[: len(old_placed)] == old_placed and {*old_named} <= {*placed, *named}
    return in_place and all(default is not None for _, default in added)
