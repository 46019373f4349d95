"""What each `method` changes from the schema's defaults."""

from typing import Any

from arpo.composer._defaults import DefaultsOf
from arpo.data import DEMO_FOLDER

_GATE = DefaultsOf("arpo.training:default_gate")
_ONLY_THE_HEAD = {"head.split": False, "head.self_training": False, "model.respell": False}


def _plain(tuning: str) -> dict[str, Any]:
    """Returns the keys of a method that trains that tuning on clean rows, from a fitted head."""
    return _ONLY_THE_HEAD | {
        "model.tuning": tuning,
        "strategy.operators.fgsm": 0.0,
        "search.operators": [],
    }


_PAPER = _ONLY_THE_HEAD | {
    "head": {"closed_form": False, "calibrate": False},
    "model": {"tuning": "split_prefix", "prefix_length": 60},
    "train": {
        "steps": 300,
        "batch_size": 32,
        "lr": 1e-4,
        "head_lr_factor": 1.0,
        "balance": "pcgrad",
        "keep_best": False,
    },
    "data": {"max_length": 128, "both_ends": False},
    "loss": {
        "invariant": 0.5,
        "specific": 0.5,
        "orthogonality": 0.1,
        "contrastive": 0.2,
        "conditional": 0.05,
        "pair": 1.0,
        # The paper gives no size for these two. The first is part of its contrastive term.
        "spectral": 0.2,
        "mixing": 0.25,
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
    "search": {
        "trials": 35,
        "initial": 5,
        "acquisition": "qlognehvi",
        "fidelity": 1.0,
        "operators": ["domain_swap", "phrase_swap", "domain_phrase_swap", "fgsm", "pgd"],
    },
    "evaluation": {"independence_test": "wild"},
}
_PGD = {"gate.name": "always", "strategy.operators.pgd": 0.05, "strategy.reach": None}

METHODS: dict[str, dict[str, Any]] = {
    "arpo": {"gate.options.threshold": _GATE.threshold, "gate.options.window": _GATE.window},
    "head": _plain("none") | {"train.steps": 0, "evaluation": {"suite_rows": 0, "probes": False}},
    "prompt": _plain("prompt"),
    "deep_prompt": _plain("deep_prompt"),
    "dept": _plain("dept"),
    "lora": _plain("lora"),
    "adapter": _plain("adapter"),
    "bitfit": _plain("bitfit"),
    "full": _plain("full"),
    "attempt": _plain("attempt"),
    "xprompt": _plain("xprompt"),
    "udapter": _plain("udapter"),
    "infoprompt": _plain("infoprompt"),
    # The source's rows would always keep the start, as adapting can only cost accuracy there.
    "dadee": _plain("dadee") | {"train.keep_best": False, "head.calibrate": False},
    "spot": _plain("prompt") | {"transfer.keep": "all"},
    "pgd": _plain("prompt") | _PGD,
    "paper": _PAPER,
}

_SAMPLE = DEMO_FOLDER / "hearsay"
DEMO: dict[str, Any] = {
    "out": "runs/demo",
    "data": {
        "source": [str(_SAMPLE / "gadgets.tsv"), str(_SAMPLE / "films.tsv")],
        "target": [str(_SAMPLE / "hotels.tsv")],
    },
}
