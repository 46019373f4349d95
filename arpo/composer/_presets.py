"""What each `method` changes from the schema's defaults."""

from typing import Any

from arpo.data._corpus import DEMO_FOLDER
from arpo.losses import TermWeights

# Tunings that change the body need smaller steps than a prompt does. Their heads do not.
TUNING_RATES: dict[str, dict[str, Any]] = {
    "lora": {"train.lr": 1e-3, "train.head_lr_factor": 3.0},
    "adapter": {"train.lr": 1e-3, "train.head_lr_factor": 3.0},
    "bitfit": {"train.lr": 3e-3},
    "full": {"train.lr": 5e-5, "train.head_lr_factor": 20.0},
}


def _baseline(tuning: str) -> dict[str, Any]:
    return {
        "model": {"tuning": tuning},
        "strategy": {"operators": {"fgsm": 0.0}},
        "search": {"operators": []},
    }


METHODS: dict[str, dict[str, Any]] = {
    # The gate's own threshold of 0.3 is never reached on a hard task.
    "arpo": {"gate.options.threshold": 0.1},
    **{
        name: _baseline(name)
        for name in ("prompt", "deep_prompt", "dept", "lora", "adapter", "bitfit", "full")
    },
    "spot": _baseline("prompt") | {"transfer": {"keep": "all"}},
    "pgd": _baseline("prompt")
    | {"gate.name": "always", "strategy.operators.pgd": 0.05, "strategy.reach": None},
    "paper": {
        "model": {"prefix_length": 60},
        "train": {"batch_size": 32, "lr": 1e-4, "head_lr_factor": 1.0},
        "loss": {
            **TermWeights()._asdict(),
            "pair": 1.0,
            "minimize_with": "infonce",
            "maximize_with": "infonce",
            "condition_with": "nwj",
            "temperature": 0.1,
            "adapt_temperature": True,
            "quantiles": [0.5, 0.5],
            "ramp": 0.0,
        },
        "gate": {"options": {"gamma": 0.1}},
        "strategy": {"reach": None, "operators": {"fgsm": 0.05}},
    },
}

DEMO: dict[str, Any] = {
    "out": "runs/demo",
    "data": {
        "source": [str(DEMO_FOLDER / "gadgets.tsv"), str(DEMO_FOLDER / "films.tsv")],
        "target": [str(DEMO_FOLDER / "hotels.tsv")],
        "validation": 0.2,
    },
    "train": {"steps": 120},
    "gate": {"options": {"window": 10}},
    "search": {"trials": 6, "initial": 4, "finalists": 1, "holdout": 0.15},
}
