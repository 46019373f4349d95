"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
