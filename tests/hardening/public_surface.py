"""Lists the public names and signatures. Run it, or ``make fixtures``, to record a deliberate addition."""

import dataclasses
import dis
import importlib
import inspect
import pkgutil
from pathlib import Path

import gibbs

RECORD = Path(__file__).with_name("public_surface.txt")
ADAPTERS = [module.name for module in pkgutil.iter_modules(gibbs.__path__) if not module.name.startswith("_")]


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "gibbs"


def signature(function):
    """Without annotations, which may be refined without breaking a caller."""
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def attributes_set_by(function):
    steps = dis.get_instructions(function) if inspect.isfunction(function) else []
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def describe_class(path, cls):
    bases = [base for base in cls.__mro__[1:] if base.__name__ in gibbs.__all__ or not is_ours(base)]
    yield f"class {path}({bases[0].__name__})"
    own = [base for base in cls.__mro__ if is_ours(base) and base not in bases]
    names = {name for base in own for name in vars(base)}
    names |= {name for base in own for name in attributes_set_by(vars(base).get("__init__"))}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    # Results and distributions are made by the library, so their constructors are its own affair.
    if issubclass(cls, gibbs.Loss | gibbs.Integers | gibbs.Finite) or path.count(".") > 1:
        yield f"{path}{signature(cls.__init__) if is_ours(cls.__init__) else '()'}"
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(cls, name, None)
        if not callable(member):
            yield f"{path}.{name}"
        elif is_ours(member):
            yield f"{path}.{name}{signature(member)}"


def public_things():
    for module in gibbs, *(importlib.import_module(f"gibbs.{name}") for name in ADAPTERS):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in sorted(module.__all__))


def surface():
    for path, thing in public_things():
        yield from describe_class(path, thing) if inspect.isclass(thing) else [path + signature(thing)]


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
