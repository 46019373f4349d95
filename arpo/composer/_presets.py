"""What each `method` changes from the schema's defaults."""

from typing import Any

from arpo.data._corpus import DEMO_FOLDER
from arpo.losses import TermWeights

METHODS: dict[str, dict[str, Any]] = {
    "arpo": {},
    "prompt": {
        "model": {"tuning": "prompt"},
        "loss": dict.fromkeys([*TermWeights._fields, "pair"], 0.0),
        "strategy": {"operators": {"fgsm": 0.0}},
        "search": {"operators": []},
    },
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
    },
}

DEMO: dict[str, Any] = {
    "out": "runs/demo",
    "data": {
        "source": [str(DEMO_FOLDER / "gadgets.tsv"), str(DEMO_FOLDER / "films.tsv")],
        "target": [str(DEMO_FOLDER / "hotels.tsv")],
        "validation": 0.25,
    },
    "train": {"steps": 120},
    "gate": {"options": {"window": 10}},
    "search": {"trials": 4, "initial": 3},
}
