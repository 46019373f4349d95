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
# On the sentences alone. Each seed has another target, so a figure rests on 402 distinct rows.
ATTACKS = {
    "suite": {"evaluation.suite_rows": 134},
    "pgd": {"evaluation.sample": 134},
    "deepwordbug": {
        "evaluation.sample": 134,
        "evaluation.attacks": ["deepwordbug"],
    },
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
    return Row({"method": "head", "model.name": name, **keys}, ("development",), seeds=(0,))


_HEAD, _PREFIX = {"method": "head"}, {"model.prefix_length": 8}
_UNTUNED = {"train.steps": 0, "model.respell": False}
_SENTENCES = ("sentences",)
# In the order in which they are measured.
ROWS = {
    "arpo": Row({"evaluation.probes": True}, TRANSFERS, tuple(ATTACKS)),
    "logistic regression": Row(_HEAD, (*TRANSFERS, "genres", *SHORTCUTS), tuple(ATTACKS)),
    "head": Row(_HEAD, (*TRANSFERS, "genres", *SHORTCUTS)),
    "arpo, unlabelled text": Row({}, tuned_by="arpo", unlabelled=True),
    "arpo, no respelling": Row(
        {"model.respell": False}, _SENTENCES, ("suite", "deepwordbug"), tuned_by="arpo"
    ),
    "lora": Row({"method": "lora"}, _SENTENCES, ("suite", "pgd")),
}
