"""What is compared with what. The first row of a study is its baseline."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.results import settings

COMMON = {
    "model.dtype": "bfloat16",
    "model.prefix_length": 20,
    "train.batch_size": 8,
    "evaluation.rows": 400,
    "evaluation.radii": [0.05],
    "evaluation.attack_sources": False,
    "evaluation.probes": False,
}


class Study(NamedTuple):
    data: Callable[[], dict]
    keys: dict
    rows: dict[str, str]  # each one's name, and its `--method`. {steps} gives it ARPO's work.
    seeds: int = 1
    # Tried by the rows in TUNED. The others train a prompt too, and take `prompt`'s choice.
    lr_factors: tuple[float, ...] = ()


TUNED = ("prompt", "dept", "lora", "pgd")
_RIVALS = {
    "prompt": "prompt",
    "arpo": "arpo",
    "dept": "dept",
    "lora": "lora",
    "prompt, equal work": "prompt train.steps={steps}",
    "pgd": "pgd",
    "paper": "paper train.lr=0.01",  # its own 1e-4 is for far more steps
}
_ON_LORA = {"arpo on lora": "arpo model.tuning=lora"}
_SHORT = {"train.steps": 120, "evaluation.suite_rows": 70, "evaluation.sample": 50}
_BARE = "arpo strategy.alpha=0"
_TERMS = {
    "invariant": 0.5,
    "specific": 0.5,
    "orthogonality": 0.1,
    "contrastive": 0.2,
    "conditional": 0.05,
}


def _terms(times=1):
    return " ".join(f"loss.{name}={weight * times:g}" for name, weight in _TERMS.items())


def _final(data, keys):
    usual = {"train.steps": 200, "evaluation.attacks": ["deepwordbug"]}
    sizes = {"evaluation.suite_rows": 100, "evaluation.sample": 40}
    return Study(data, usual | sizes | keys, _RIVALS, seeds=3, lr_factors=(1, 3))


STUDIES = {
    "strategy": Study(
        settings.sentences,
        _SHORT,
        {
            "arpo": "arpo",
            "no perturbation": _BARE,
            "no limit on reach": "arpo strategy.reach=null",
            "radius 0.05, no limit": "arpo strategy.reach=null strategy.operators.fgsm=0.05",
            "alpha 3": "arpo strategy.alpha=3",
            "gate always open": "arpo gate.name=always",
            "with domain_mixup (task)": "arpo strategy.operators.domain_mixup=0.25",
            "with span_deletion (phrase)": "arpo strategy.operators.span_deletion=0.15",
            "with char_swap (token)": "arpo strategy.operators.char_swap=0.15",
            "with the pair term": "arpo loss.pair=0.2",
        },
    ),
    "terms": Study(
        settings.sentences,
        {
            "train.steps": 60,
            "train.batch_size": 16,
            "evaluation.suite_rows": 0,
            "evaluation.probes": True,
        },
        {
            "no term": _BARE,
            **{name: f"{_BARE} loss.{name}={weight}" for name, weight in _TERMS.items()},
            "all five": f"{_BARE} {_terms()}",
            "all five, DI share 0.25": f"{_BARE} {_terms()} model.invariant_share=0.25",
            "invariant, ten times": f"{_BARE} loss.invariant=5",
        },
    ),
    "shortcut": Study(
        settings.shortcut,
        {
            "train.steps": 200,
            "data.validation": 0.04,
            "evaluation.rows": 0,
            "evaluation.suite_rows": 50,
            "evaluation.sample": 30,
        },
        {
            "prompt": "prompt",
            "arpo": "arpo",
            "dept": "dept",
            "lora": "lora",
            **_ON_LORA,
            "pgd": "pgd",
            "arpo, reach 0.5": "arpo strategy.reach=0.5",
            "arpo, no limit on reach": "arpo strategy.reach=null",
            "arpo, invariant term": "arpo loss.invariant=0.2",
            "prompt, plain sampler": "prompt train.balanced=false",
        },
        seeds=3,
    ),
    "sentences": Study(settings.sentences, _SHORT, _RIVALS | _ON_LORA, seeds=3),
    "search": Study(
        settings.sentences_to_yelp,
        _SHORT | {"data.validation": 0.05, "search.holdout": 0.02, "search.finalists": 2},
        {
            "default strategy": "arpo",
            "qLogNEHVI": "arpo search.trials=10",
            "Sobol": "arpo search.trials=10 search.acquisition=sobol",
        },
        seeds=3,
    ),
    "t5": Study(
        settings.sentences_to_yelp,
        _SHORT
        | {
            "model.name": "google/flan-t5-small",
            "task.label_words": {"0": "negative", "1": "positive"},
            "data.validation": 0.02,
        },
        {"prompt": "prompt", "arpo": "arpo"},
        seeds=3,
    ),
    "products to films": _final(settings.products_to_films, {}),
    "films to products": _final(
        settings.films_to_products, {"evaluation.suite_rows": 50, "evaluation.sample": 12}
    ),
    # On the source genres, a prompt for all-MiniLM-L6-v2 stays at chance in so few steps.
    "genres": _final(
        settings.genres,
        {"model.name": "cross-encoder/ms-marco-MiniLM-L6-v2", "evaluation.rows": 600},
    ),
}
