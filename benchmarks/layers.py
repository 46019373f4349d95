"""The processor time of `compare_layers` and of ckatorch, on one thread.

    python -m benchmarks.layers

The weights and the inputs are random, which changes no time.
"""

import statistics
import time
import warnings
from functools import partial
from unittest import mock

import ckatorch
import torch
import transformers
from torch.utils.data import DataLoader

from arpo.estimators import compare_layers
from benchmarks._measuring import print_row

ROUNDS = 3


class FlatteningCKA(ckatorch.CKA):
    """ckatorch refuses convolutional maps. Shaped like this, they give it arpo's statistic."""

    def _hook(self, model, module_name, module, inp, out):
        super()._hook(model, module_name, module, inp, out.flatten(1)[None])


def resnet():
    """Returns a ResNet of 9 basic blocks, with 16, 32 and 64 channels."""
    config = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32, 64], depths=[3, 3, 3], layer_type="basic"
    )
    return transformers.ResNetModel(config).eval()


def minilm():
    """Returns a BERT of the size of all-MiniLM-L6-v2."""
    config = transformers.BertConfig(
        1000, hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return transformers.BertModel(config, add_pooling_layer=False).eval()


def median_seconds(contenders):
    """Runs the contenders in turn, and returns the median processor time of each."""
    times = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            start = time.process_time()
            call()
            times[name].append(time.process_time() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


@torch.no_grad()
def forward_passes(models, loader):
    for batch in loader:
        for model in models:
            model(**batch)


def race(title, build, rows, classes, peer_class):
    models = [build(), build()]
    # ckatorch leaves its hooks on a model, so it gets its own.
    peer_models = [build(), build()]
    layers = [
        name for name, module in models[0].named_modules() if type(module).__name__ in classes
    ]
    loader = DataLoader(rows, batch_size=len(rows), shuffle=True)
    peer = peer_class(*peer_models, layers)
    forward_passes(models, loader)  # to warm up
    seconds = median_seconds(
        {
            "forward": partial(forward_passes, models, loader),
            "arpo": partial(compare_layers, *models, loader, layers=layers),
            "ckatorch": partial(peer, loader, epochs=1),
        }
    )
    print_row(
        title,
        f"{len(layers)} x {len(layers)}",
        f"{seconds['forward']:.2f} s",
        f"{seconds['arpo']:.2f} s",
        f"{seconds['ckatorch'] / seconds['arpo']:.1f}x",
    )


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    images = [{"pixel_values": image} for image in torch.randn(64, 3, 64, 64)]
    texts = [
        {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        for tokens in torch.randint(1000, (16, 32))
    ]
    print_row("Models and layers", "Pairs", "Forward passes", "arpo", "ckatorch", header=True)
    with mock.patch("ckatorch.cka.tqdm", lambda steps, **_: steps):
        race("ResNets, blocks", resnet, images, ["ResNetBasicLayer"], FlatteningCKA)
        race("ResNets, convolutions", resnet, images, ["Conv2d"], FlatteningCKA)
        race("BERTs, blocks", minilm, texts, ["BertOutput"], ckatorch.CKA)
        race("BERTs, linear layers", minilm, texts, ["Linear"], ckatorch.CKA)


if __name__ == "__main__":
    main()
