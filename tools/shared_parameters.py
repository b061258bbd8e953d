"""A Griffe extension for the API reference, which keeps a docstring's entry ``a, b`` as one entry.

Griffe splits it, and shows every name with the type and the default of the first.
"""

from itertools import groupby

import griffe


def joined(parameters: list[griffe.DocstringParameter]) -> griffe.DocstringParameter:
    first, *others = parameters
    names = ", ".join(parameter.name for parameter in parameters)
    return griffe.DocstringParameter(names, description=first.description) if others else first


def join_entries(thing: griffe.Object) -> None:
    for section in thing.docstring.parsed if thing.docstring else []:
        if isinstance(section, griffe.DocstringSectionParameters):
            entries = groupby(section.value, lambda parameter: parameter.description)
            section.value = [joined(list(parameters)) for _, parameters in entries]


class SharedParameters(griffe.Extension):
    def on_object(self, *, obj: griffe.Object, **_: object) -> None:
        join_entries(obj)
