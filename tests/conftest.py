"""Shared fixtures. Imports stay inside them, so the kernel tests run with torch alone."""

import importlib.util
import random
import re
import string
from pathlib import Path

import pytest

from tests.support import DEMO, SHARED


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED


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
        patch.setattr(nltk.data, "path", [str(folder)])
        yield _textattack.load()


@pytest.fixture(scope="session")
def make_encoder(tmp_path_factory):
    """Saves a tiny, randomly initialised encoder of any family, and returns its folder."""
    import tokenizers
    import torch
    import transformers

    words = {
        word
        for file in DEMO.glob("*.tsv")
        for word in re.findall("[a-z]+", file.read_text().lower())
    }
    characters = string.ascii_lowercase + string.digits + string.punctuation
    special = {
        f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")
    }
    vocabulary = [
        *special.values(),
        *sorted(words | set(characters)),
        *(f"##{c}" for c in characters),
    ]
    core = tokenizers.BertWordPieceTokenizer({token: i for i, token in enumerate(vocabulary)})

    def make(family):
        folder = tmp_path_factory.mktemp(family)
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 64
        config = transformers.AutoConfig.for_model(
            family,
            vocab_size=len(vocabulary),
            max_position_embeddings=96,
            pad_token_id=0,
            initializer_range=0.15,
            **sizes,
        )
        with torch.random.fork_rng():
            torch.manual_seed(0)
            transformers.AutoModel.from_config(config).save_pretrained(folder)
        inputs = ["input_ids", "attention_mask", *(["token_type_ids"] if family == "bert" else [])]
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=core._tokenizer, model_input_names=inputs, **special
        ).save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def tiny_model(make_encoder):
    return make_encoder("bert")


@pytest.fixture(scope="session")
def toy_files(tmp_path_factory) -> list[Path]:
    """Three domains, each with its own nouns, whose labels follow from one adjective."""
    folder, rng = tmp_path_factory.mktemp("toy"), random.Random(0)
    nouns = {
        "gadgets": ["battery", "screen", "charger", "cable", "router", "laptop"],
        "films": ["plot", "script", "cast", "ending", "sequel", "villain"],
        "hotels": ["room", "staff", "pool", "bed", "shower", "breakfast"],
    }
    adjectives = {"Good": ["great", "lovely"], "Bad": ["terrible", "dull"]}
    for domain, own in nouns.items():
        lines = [
            f"{' '.join(rng.sample(own, 3))} {rng.choice(['was', 'is'])} "
            f"{rng.choice(words)}\t{label}\n"
            for _ in range(80)
            for label, words in adjectives.items()
        ]
        (folder / f"{domain}.tsv").write_text("".join(lines))
    return [folder / f"{domain}.tsv" for domain in nouns]


@pytest.fixture(scope="session")
def toy_config(tiny_model, toy_files):
    return {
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
    return arpo.compose(toy_config | {"out": out, "search.trials": 4, "search.initial": 3}).fit()
