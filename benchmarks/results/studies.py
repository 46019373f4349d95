"""Every row of the tables: its keys, and the settings that it runs on."""

from typing import NamedTuple

SEEDS = (0, 1, 2)
TRANSFERS = ("sentences", "products to films", "films to products")
SHORTCUTS = ("shortcut 90", "shortcut 98")
PGD_RADIUS = 0.1
COMMON = {
    "evaluation.suite_rows": 0,
    "evaluation.radii": [PGD_RADIUS],
    "evaluation.attack_sources": False,
    "evaluation.probes": False,
    "evaluation.baseline": False,
}
# Each seed of the sentences has another target, so a figure rests on 402 distinct rows.
ATTACKED_ROWS = {"sentences": 134, "development": 400}
# The key that says how many rows face each.
ATTACKS = {
    "suite": "evaluation.suite_rows",
    "pgd": "evaluation.sample",
    "deepwordbug": "evaluation.sample",
}


class Row(NamedTuple):
    keys: dict
    settings: tuple[str, ...] = TRANSFERS
    attacks: tuple[str, ...] = ()
    seeds: tuple[int, ...] = SEEDS
    # A row whose tuning is the same computation, as this one differs only in a later stage.
    tuned_by: str | None = None
    unlabelled: bool = False
    skewed: bool = False


def _backbone(name, **keys):
    keys = {f"model.{key}": value for key, value in keys.items()}
    return Row({"method": "head", "model.name": name, **keys}, _DEVELOPMENT, seeds=(0,))


_HEAD, _PREFIX = {"method": "head"}, {"model.prefix_length": 8, "model.respell": False}
_UNTUNED = {"train.steps": 0, "model.respell": False}
_SENTENCES, _DEVELOPMENT = ("sentences",), ("development",)
_EVERY = (*TRANSFERS, "genres", *SHORTCUTS)
_TEXT_ATTACKS = ("suite", "deepwordbug")
# In the order in which they are measured.
ROWS = {
    "logistic regression": Row(_HEAD, _EVERY, _TEXT_ATTACKS),
    "head": Row(_HEAD, _EVERY),
    "head, no search": Row(_HEAD | {"head.search": False}, (*TRANSFERS, *SHORTCUTS)),
    "head, DI and DS": Row(_UNTUNED, (*TRANSFERS, *SHORTCUTS)),
    "arpo": Row({"evaluation.probes": True}, TRANSFERS, tuple(ATTACKS)),
    "arpo, unlabelled text": Row({}, tuned_by="arpo", unlabelled=True),
    "skewed": Row({}, tuned_by="arpo", skewed=True),
    "skewed, unlabelled text": Row({}, tuned_by="arpo", unlabelled=True, skewed=True),
    "arpo, no respelling": Row(
        {"model.respell": False}, _SENTENCES, _TEXT_ATTACKS, tuned_by="arpo"
    ),
    "e5-small-v2": _backbone("intfloat/e5-small-v2"),
    "e5-small-v2, position 0": _backbone("intfloat/e5-small-v2", pooling="first"),
    "all-MiniLM-L6-v2": _backbone("sentence-transformers/all-MiniLM-L6-v2"),
    "logistic regression, balanced": Row(_HEAD, SHORTCUTS),
    "arpo, shortcuts": Row({}, SHORTCUTS),
    "arpo, shortcuts, 50 steps": Row({"train.steps": 50}, SHORTCUTS),
    "arpo, no perturbation": Row({"strategy.operators.fgsm": 0}, _SENTENCES, ("suite", "pgd")),
    "lora": Row({"method": "lora"}, SHORTCUTS),
    "arpo on a prefix": Row(_PREFIX, _SENTENCES, ("pgd",)),
    "prompt": Row(_PREFIX | {"method": "prompt"}, _SENTENCES, ("pgd",)),
    "dept": Row(_PREFIX | {"method": "dept"}, _SENTENCES, ("pgd",)),
    "arpo, other tasks": Row({}, ("questions", "genres")),
    "SetFit": Row(_HEAD),
    "logistic regression, PGD": Row(_HEAD, _SENTENCES, ("pgd",)),
    "no tuning": Row({"train.steps": 0}, _SENTENCES, ("suite", "pgd")),
    "e5-base-v2": _backbone("intfloat/e5-base-v2"),
}
