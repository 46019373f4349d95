"""Arguments that several commands take."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from arpo._importing import IMPORT_HELP, import_components
from arpo.cli import _console
from arpo.errors import InputError

if TYPE_CHECKING:
    from arpo.composer import Schema

RunPath = Annotated[Path, Argument(metavar="DIR", help="The run folder.")]
DataPath = Annotated[
    Path, Argument(metavar="FILE", help="A CSV, TSV, JSON, Parquet, xlsx or text file.")
]
Keys = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Config keys. `arpo list` names them."),
]
Reading = Annotated[
    list[str] | None,
    Argument(metavar="[data.KEY=VALUE]...", help="How to read the file, as in data.label=stars."),
]
Sources = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="A labelled file to train on. Repeat it for each domain."),
]
Targets = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="A labelled file that is only scored. May be repeated."),
]
Model = Annotated[str | None, Option(metavar="NAME", help="A Hugging Face model, or a folder.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="A YAML config.")]
Out = Annotated[str | None, Option(metavar="DIR", help="The folder to write.")]
TaskName = Annotated[
    str | None, Option(metavar="NAME", help="Which task, in a run of several. Default: the first.")
]
RunCode = Annotated[
    bool, Option("--run-code", help="Run generated code to score it. This is no sandbox.")
]
Attacks = Annotated[
    list[str] | None,
    Option(
        metavar="NAME", help="Also run typo_search, or TextAttack's deepwordbug, pruthi or pwws."
    ),
]
Sample = Annotated[
    int, Option(min=0, help="Rows for embedding PGD and the searching attacks. 0 skips them.")
]
Rows = Annotated[int, Option(min=0, help="Score only a fixed sample of the rows. 0 is all.")]
Device = Annotated[str | None, Option(metavar="NAME", help="Such as cpu or cuda:1.")]
Overwrite = Annotated[
    bool,
    Option(
        "--overwrite", help="Replace a file that arpo did not write. An input is never replaced."
    ),
]
Shares = Annotated[
    list[str] | None,
    Option(
        metavar="LABEL=SHARE",
        help="A label's share of these rows, from 0 to 1, as in fraud=0.02. May repeat.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _import_modules(modules: list[str] | None) -> None:
    for module in modules or ():
        with _console.session(doing=f"Importing {module}"):
            import_components(module)


# The callback does the work while the line is parsed, so a command only has to declare this.
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", callback=_import_modules, help=IMPORT_HELP),
]


def settings_of(
    schema: "Schema[Any]",
    flags: Mapping[str, Any],
    config: Path | None,
    overrides: list[str] | None,
    defaults: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Merges the defaults, the config file, the flags and the overrides. A later one wins."""
    from arpo.composer import read_settings

    settings: dict[str, Any] = {}
    if defaults:
        settings |= schema.flatten(defaults)
    if config:
        settings |= schema.flatten(read_settings(config))
    settings |= schema.flatten({name: value for name, value in flags.items() if value})
    if overrides:
        settings |= schema.flatten(schema.parse_overrides(overrides))
    return settings


def parsed_shares(items: list[str] | None) -> dict[str, float]:
    """Parses the values of --share. A label may itself hold an equals sign."""
    shares = {}
    for item in items or ():
        label, _, number = item.rpartition("=")
        try:
            share = float(number)
        except ValueError:
            share = math.nan
        if not (label and 0 <= share <= 1):
            raise InputError(
                f"--share takes a label and a number from 0 to 1, as in fraud=0.02. Got {item!r}."
            )
        if label in shares:
            raise InputError(f"--share names the label {label!r} twice.")
        shares[label] = share
    return shares
