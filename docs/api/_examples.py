"""Griffe shows doctests as code only under "Examples:". Under "Example:" they become quotations."""

import re

import griffe


class Examples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
