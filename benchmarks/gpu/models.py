"""Models of a real size with random weights, which are as fast as trained ones."""

import functools
import tempfile

from tests.tiny_models import save_tiny_model

_FOLDER = tempfile.TemporaryDirectory()
_USUAL = {"max_position_embeddings": 512, "initializer_range": 0.02, "vocab_size": 32_000}
RANDOM_MODELS = {
    # e5-small-v2's shape
    "encoder": {"family": "bert", "hidden_size": 384, "intermediate_size": 1536}
    | {"num_hidden_layers": 12, "num_attention_heads": 12},
    "causal": {"family": "llama", "hidden_size": 2048, "intermediate_size": 8192, "head_dim": 64}
    | {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8},
}


@functools.cache
def random_model(name):
    return save_tiny_model(folder=f"{_FOLDER.name}/{name}", **_USUAL, **RANDOM_MODELS[name])
