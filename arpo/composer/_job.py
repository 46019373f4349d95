"""`compose`: a checked config and its data, ready to fit."""

import dataclasses
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from arpo.composer._config import Settings, as_settings
from arpo.composer._distill_schema import DISTILL, resolve_distillation
from arpo.composer._fit_schema import FIT, resolve_run
from arpo.errors import RunError
from arpo.runs import METRICS, Run, RunFolder
from arpo.types import Progress, no_progress

if TYPE_CHECKING:
    from arpo.composer._distill import DistillJob
    from arpo.data import Corpus
    from arpo.models import Backbone
    from arpo.training import Trainer

ConfigSource = Settings | str | os.PathLike[str]


def compose(config: ConfigSource, overrides: Iterable[str] = ()) -> "Job":
    """Checks a config and reads its data. No model is loaded until `fit`.

    Args:
        config: Nested or dotted keys, or the path of a YAML file.
        overrides: "KEY=VALUE" strings, as on the command line.

    Example:
        >>> config = {"data.source": ["books.tsv", "dvd.tsv"], "out": "runs/quick"}
        >>> list(arpo.compose(config, ["method=head"]).fit().metrics["source"])
        ['books', 'dvd']
    """
    job = Job(as_settings(config), FIT.parse_overrides(overrides))
    FIT.folder(job.config)
    return job


def compose_distillation(config: ConfigSource, overrides: Iterable[str] = ()) -> "DistillJob":
    """Checks a config and lists its images. No weights are loaded until `fit`.

    Args:
        config: Nested or dotted keys, or the path of a YAML file. `model.tower` and
            `teacher.tower` take any `nn.Module`, of which the run uses a copy.
        overrides: "KEY=VALUE" strings, as on the command line.

    Example:
        >>> config = {"data.source": "photos", "method": "tecoa", "out": "runs/robust"}
        >>> run = arpo.compose_distillation(config, ["train.steps=2"]).fit()
        >>> list(run.metrics["scores"])
        ['validation']
    """
    resolved = resolve_distillation(as_settings(config), DISTILL.parse_overrides(overrides))
    from arpo.composer._distill import DistillJob

    return DistillJob(*resolved)


class Job:
    """A checked config and its data. `compose` gives one.

    Attributes:
        config: Every key, with what the data settles filled in.
    """

    def __init__(
        self,
        *layers: Settings,
        fallback: Settings | None = None,
        backbones: "dict[object, Backbone] | None" = None,
    ) -> None:
        """Jobs that share `backbones` read each one, and embed each row, once between them."""
        self.config, objects = resolve_run(*layers, fallback=fallback)
        from arpo.composer._pipeline import Pipeline

        self._pipeline = Pipeline(self.config, objects, {} if backbones is None else backbones)

    @classmethod
    def from_run(cls, run: os.PathLike[str], overrides: Iterable[str], *, run_code: bool) -> "Job":
        """Returns the job that made a run, to be continued on this machine."""
        folder = RunFolder(run)
        folder.manifest()
        stored = dataclasses.asdict(FIT.stored(folder))
        here = {"out": run, "task.run_code": run_code, "train.trackers": [], "search.workers": 0}
        return cls(stored | {"device": None}, FIT.parse_overrides(overrides), here)

    def fit(self, progress: Progress = no_progress) -> Run:
        """Trains, searches and scores. In a folder that holds this run already, it resumes.

        `progress` is called with the name of a stage, how much of it is done, and its total.
        Under `accelerate launch`, only the first process gets the metrics.
        """
        with self._claimed() as folder:
            self._pipeline.run(folder, progress)
            return Run(folder.path, folder.read_json(METRICS) if folder.is_claimed else {})

    def select(self, trial: int, progress: Progress = no_progress) -> Run:
        """Makes another trial the model of this finished run, and scores it. Nothing is trained.

        Trials count from 1, as in the report, which lists those that have a model.
        """
        with self._claimed() as folder:
            if not folder.has(METRICS):
                raise RunError(f"{folder.path} is not finished. Run its `arpo fit` command again.")
            self._pipeline.run(folder, progress, choose=trial)
            return Run(folder.path, folder.read_json(METRICS))

    @property
    def corpus(self) -> "Corpus":
        """The rows of the job's one task."""
        (corpus,) = self._pipeline.corpora.values()
        return corpus

    def train(self) -> "Trainer":
        """Trains in memory, with no folder and no scoring."""
        return self._pipeline.train(None, no_progress)

    def _claimed(self) -> AbstractContextManager[RunFolder]:
        return FIT.claim(self.config, "fit", self._pipeline.objects, self._pipeline.fingerprints)
