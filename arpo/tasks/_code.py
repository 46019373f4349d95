"""The task of completing a Python function, scored by running its tests."""

import ast
import re
import warnings
from collections.abc import Sequence
from typing import Any

from arpo._torch import seeded
from arpo.errors import require
from arpo.tasks._execution import passes
from arpo.tasks._generation import Generation
from arpo.tasks._metrics import pass_at
from arpo.tasks._task import Model, tasks
from arpo.tasks._tokeniser import Tokeniser
from arpo.types import Example

_BEYOND_THE_FUNCTION = re.compile(r"\n(?=\S)")


@tasks.register("code")
class Code(Generation):
    """Completes the function that `text` begins. A prediction is `samples` completions.

    Args:
        max_new_tokens: The longest completion.
        samples: 1 is greedy. With more, they are drawn at `temperature`, and pass@k is reported
            for k of 1, 10, 100 and `samples`, as far as they go. The draws follow the run's seed.
        temperature: The temperature at which several samples are drawn.
        seconds: The limit on each program's time.
        megabytes: The limit on its memory.
        run_code: Whether generated code may be run. Otherwise it is only checked to parse.
    """

    layout = "code"

    def __init__(
        self,
        tokeniser: Tokeniser,
        *,
        max_new_tokens: int = 256,
        samples: int = 1,
        temperature: float = 0.8,
        seconds: float = 10.0,
        megabytes: int = 1024,
        run_code: bool = False,
    ) -> None:
        super().__init__(tokeniser, max_new_tokens=max_new_tokens)
        require(samples >= 1 and temperature > 0, "Need samples >= 1 and temperature > 0.")
        self._samples = samples
        self._temperature = temperature
        self._seconds = seconds
        self._megabytes = megabytes
        self._run_code = run_code
        self.metric = "pass@1" if run_code else "parses"
        self._verdicts: dict[str, bool] = {}

    def predict(self, model: Model, examples: Sequence[Example]) -> list[Any]:
        options: dict[str, Any] = {}
        if self._samples > 1:
            options.update(do_sample=True, temperature=self._temperature, top_k=0, top_p=0.95)
        with seeded(model.seed):
            rounds = [self._generate(model, examples, **options) for _ in range(self._samples)]
        texts_by_row = zip(*rounds, strict=True)
        return [[_function_body(text) for text in texts] for texts in texts_by_row]

    def score(self, prediction: Any, example: Example) -> float:
        return self._successes(prediction, example) / len(prediction)

    def metrics(self, predictions: Sequence[Any], examples: Sequence[Example]) -> dict[str, float]:
        if not self._run_code:
            return super().metrics(predictions, examples)
        counts = list(map(self._successes, predictions, examples))
        samples = len(predictions[0])
        return {
            f"pass@{k}": sum(pass_at(k, samples, count) for count in counts) / len(counts)
            for k in sorted({1, 10, 100, samples})
            if k <= samples
        }

    def _successes(self, completions: Sequence[str], row: Example) -> int:
        """Returns how many completions pass the row's tests, or parse if code is not run."""
        if not self._run_code:
            return sum(_parses(row.text + completion) for completion in completions)
        programs = [f"{row.text}{completion}\n{row.tests}" for completion in completions]
        for program in set(programs).difference(self._verdicts):
            self._verdicts[program] = passes(program, self._seconds, self._megabytes)
        return sum(self._verdicts[program] for program in programs)

    def _continuation(self, row: Example) -> str:
        return row.label or ""


def _function_body(completion: str) -> str:
    """Returns a completion up to its first line that is not indented."""
    return _BEYOND_THE_FUNCTION.split(completion, maxsplit=1)[0] + "\n"


def _parses(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
