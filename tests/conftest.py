"""Shared fixtures. Other imports stay inside them, so the kernel tests run with torch alone."""

import functools
import gc
import importlib.util
import os
import random
from pathlib import Path

import pytest
import torch

from tests.support import CLEAN_SCORES, FROM_SCRATCH, SHARED, TOY_SEARCH

# Triton reads this when it is first imported, which transformers may do.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# torch and transformers hold millions of objects, and frequent collections cost 7% of the tests.
gc.set_threshold(100_000, 10, 100)


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED


@pytest.fixture
def fresh_sessions():
    """Before 1.0, huggingface_hub keeps a session offline or online as it was when it was made."""
    import huggingface_hub.utils

    reset = getattr(huggingface_hub.utils, "reset_sessions", lambda: None)
    reset()
    yield
    reset()


@pytest.fixture(scope="session")
def textattack(tmp_path_factory):
    """TextAttack, with a miniature of NLTK's data in place of the real one."""
    if not importlib.util.find_spec("textattack"):
        pytest.skip("the textattack extra is not installed")
    import nltk

    from arpo.perturb import _textattack
    from tests.nltk_miniature import write_miniature

    folder = write_miniature(tmp_path_factory.mktemp("nltk_data"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLTK_DATA", str(folder))
        # NLTK refuses a corpus that an earlier import opened, once its folder has left the path.
        patch.setattr(nltk.data, "path", [str(folder), *nltk.data.path])
        yield _textattack.load_textattack()


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Saves a tiny, randomly initialised model of any family, and returns its folder."""
    from tests.tiny_models import save_tiny_model

    return functools.cache(lambda family: save_tiny_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def tiny_model(make_model):
    return make_model("bert")


@pytest.fixture(scope="session")
def toy_files(tmp_path_factory) -> list[Path]:
    """Three domains, each with its own nouns, whose labels follow from one adjective."""
    folder = tmp_path_factory.mktemp("toy")
    rng = random.Random(0)
    nouns_by_domain = {
        "gadgets": ["battery", "screen", "charger", "cable", "router", "laptop"],
        "films": ["plot", "script", "cast", "ending", "sequel", "villain"],
        "hotels": ["room", "staff", "pool", "bed", "shower", "breakfast"],
    }
    adjectives = {"Good": ["great", "lovely"], "Bad": ["terrible", "dull"]}
    for domain, nouns in nouns_by_domain.items():
        lines = [
            f"{' '.join(rng.sample(nouns, 3))} {rng.choice(['was', 'is'])} "
            f"{rng.choice(words)}\t{label}\n"
            for _ in range(80)
            for label, words in adjectives.items()
        ]
        (folder / f"{domain}.tsv").write_text("".join(lines))
    return [folder / f"{domain}.tsv" for domain in nouns_by_domain]


@pytest.fixture(scope="session")
def toy_config(tiny_model, toy_files):
    """A split prefix from scratch, on two domains. Only the steps can teach it the labels."""
    return FROM_SCRATCH | {
        "model.name": tiny_model,
        "model.prefix_length": 6,
        "data.source": toy_files[:2],
        "data.target": toy_files[2:],
        "train.steps": 100,
        "train.lr": 0.05,
        "search.operators": ["domain_swap", "phrase_swap", "fgsm", "pgd"],
    }


@pytest.fixture(scope="session")
def toy_run(toy_config, tmp_path_factory):
    import arpo

    out = tmp_path_factory.mktemp("runs") / "toy"
    return arpo.compose(toy_config | TOY_SEARCH | {"out": out}).fit()


@pytest.fixture
def fit(toy_config, tmp_path):
    """Fits the toy config with these settings on top. It holds out too few rows for probes."""
    import arpo

    usual = toy_config | {"out": tmp_path / "run", "data.validation": 0.04, "search.holdout": 0.04}

    def run(settings, **options):
        return arpo.compose(usual | settings).fit(**options)

    return run


@pytest.fixture
def fit_default(tiny_model, toy_files, tmp_path):
    """Fits the default recipe on one domain for a few steps, with these settings on top."""
    import arpo

    usual = CLEAN_SCORES | {
        "model.name": tiny_model,
        "model.pooling": "mean",
        "data.source": toy_files[0],
        "train.steps": 3,
        "out": tmp_path / "run",
    }

    def run(settings, **options):
        return arpo.compose(usual | settings).fit(**options)

    return run


@pytest.fixture
def build(make_model):
    """A predictor whose every trained weight has been moved, as training would."""
    from arpo.evaluation import Predictor
    from arpo.models import PromptedModel, TaskSpec

    def predictor(family, task="classification", settings=None, *, moved=True, split=False):
        settings = settings or {}
        facts = {"labels": ["great", "dull", "fine"]} if task == "classification" else {}
        options = {k.rpartition(".")[2]: v for k, v in settings.items() if "task.options." in k}
        words = {k.rpartition(".")[2]: v for k, v in settings.items() if "label_words." in k}
        words = settings.get("task.label_words", words)
        if words:
            options["label_words"] = words
        model = PromptedModel.from_pretrained(
            make_model(family),
            TaskSpec(task, facts, options, settings.get("data.max_length", 128)),
            tuning=settings.get("model.tuning", "split_prefix"),
            tuning_options=settings.get("model.options"),
            prefix_length=settings.get("model.prefix_length", 6),
            closed_form_head=False,
            run_code=settings.get("task.run_code", False),
        )
        if split:
            model.split_features()
        if moved:
            generator = torch.Generator().manual_seed(0)
            for weight in model.trained_parameters().values():
                weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
        return Predictor.of(model, "main")

    return predictor
