"""Prints the table of docs/config.md from the schema."""

import json
import operator

from arpo.composer._fit_schema import FIT
from arpo.composer._schema import Config


def table() -> str:
    rows = [
        f"| `{name}` | `{json.dumps(operator.attrgetter(name)(Config()))}` | "
        f"{field.metadata['about']} |"
        for name, field in FIT.keys.items()
    ]
    return "\n".join(["| Key | Default | Meaning |", "| --- | --- | --- |", *rows])


if __name__ == "__main__":
    print(table())
