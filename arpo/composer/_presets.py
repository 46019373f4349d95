"""What each `method` changes from the schema's defaults."""

from typing import Any

from arpo.data import DEMO_FOLDER

_ONLY_THE_HEAD = {"head.split": False, "head.self_training": False, "model.respell": False}
_NO_STAGE = _ONLY_THE_HEAD | {"head.closed_form": False, "train.keep_best": False}
_NO_STAGE |= {"head.calibrate": False}
# What an older run did, in the keys that came after it.
_FORMAT_1 = _NO_STAGE | {"evaluation.suite": "text-v1", "evaluation.baseline": False}
_FORMAT_2 = {
    "head.prior": False,
    "head.names": False,
    "head.refit": False,
    "data.separate_copies": False,
    "data.both_ends": False,
    "train.even_labels": True,
    "train.start_temperature": 1.0,
}
VALUES_BEFORE = _FORMAT_1 | _FORMAT_2


def _rival(tuning: str) -> dict[str, Any]:
    return _ONLY_THE_HEAD | {
        "model": {"tuning": tuning},
        "strategy": {"operators": {"fgsm": 0.0}},
        "search": {"operators": []},
    }


METHODS: dict[str, dict[str, Any]] = {
    # The gate's own threshold of 0.3 is never reached on a hard task.
    "arpo": {"gate.options.threshold": 0.1, "gate.options.window": 10},
    "head": _rival("none") | {"train.steps": 0, "evaluation": {"suite_rows": 0, "probes": False}},
    **{
        name: _rival(name)
        for name in ("prompt", "deep_prompt", "dept", "lora", "adapter", "bitfit", "full")
    },
    **{name: _rival(name) for name in ("attempt", "xprompt", "udapter")},
    "infoprompt": _rival("prompt"),
    # The source's rows would always keep the start, as adapting can only cost accuracy there.
    "dadee": _rival("dadee") | {"train.keep_best": False, "head.calibrate": False},
    "spot": _rival("prompt") | {"transfer": {"keep": "all"}},
    "pgd": _rival("prompt")
    | {"gate.name": "always", "strategy.operators.pgd": 0.05, "strategy.reach": None},
    "paper": {
        **_NO_STAGE,
        "model": {"tuning": "split_prefix", "prefix_length": 60},
        "train": {"steps": 300, "batch_size": 32, "lr": 1e-4, "head_lr_factor": 1.0},
        "train.balance": "pcgrad",
        "data": {"max_length": 128, "both_ends": False},
        "loss": {
            **{"invariant": 0.5, "specific": 0.5, "orthogonality": 0.1},
            **{"contrastive": 0.2, "conditional": 0.05},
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
            **{"trials": 35, "initial": 5, "acquisition": "qlognehvi", "fidelity": 1.0},
            "operators": ["domain_swap", "phrase_swap", "domain_phrase_swap", "fgsm", "pgd"],
        },
        "evaluation.independence_test": "wild",
    },
}

_SAMPLE = DEMO_FOLDER / "hearsay"
DEMO: dict[str, Any] = {
    "out": "runs/demo",
    "data": {
        "source": [str(_SAMPLE / "gadgets.tsv"), str(_SAMPLE / "films.tsv")],
        "target": [str(_SAMPLE / "hotels.tsv")],
    },
}
