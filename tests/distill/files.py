"""Images and image-text models that are made on the spot."""

import json

import numpy as np
import torch
from PIL import Image

from tests.distill.toys import COLOURS, SIZE


def save_pictures(root):
    """Class folders of noisy colours, with a table of captions and one of labels beside them."""
    rng = np.random.default_rng(0)
    captions, labels = ["image,caption"], ["image,labels"]
    for name, colour in COLOURS.items():
        (root / "classes" / name).mkdir(parents=True)
        for number in range(12):
            file = f"classes/{name}/{number}.png"
            pixels = 100 + 50 * np.array(colour) + rng.normal(0, 20, (SIZE, SIZE, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / file)
            captions += [f"{file},{name}", f"{file},a {name} photo"]
            lit = (own for own, on in zip(COLOURS, colour, strict=False) if on)
            labels.append(f"{file},{'|'.join(lit)}")
    (root / "captions.csv").write_text("\n".join(captions))
    (root / "labels.csv").write_text("\n".join(labels))
    return root


def save_tiny_models(root):
    """The folders of a randomly initialised CLIP and SigLIP."""
    import tokenizers
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "this", "is", "a", "photo", "of", "no", *COLOURS]
    core = tokenizers.BertWordPieceTokenizer({word: i for i, word in enumerate(words)})
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 1
    text = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    processors = {
        "clip": {"size": {"shortest_edge": SIZE}, "crop_size": SIZE, "do_center_crop": True},
        "siglip": {"size": {"height": SIZE, "width": SIZE}},
    }
    folders = {}
    for family, processor in processors.items():
        folder = folders[family] = root / family
        config = transformers.AutoConfig.for_model(
            family,
            text_config={**sizes, **text, "max_position_embeddings": 64},
            vision_config={**sizes, "image_size": SIZE, "patch_size": 4},
            projection_dim=12,
        )
        with torch.random.fork_rng():
            torch.manual_seed(0)
            network = transformers.AutoModel.from_config(config)
        network.logit_scale.data.fill_(3)
        if family == "siglip":
            network.logit_bias.data.fill_(-2)
        network.save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=core._tokenizer,
            pad_token="[PAD]",
            model_input_names=["input_ids", "attention_mask"],
        ).save_pretrained(folder)
        kind = "CLIPImageProcessor" if family == "clip" else "SiglipImageProcessor"
        processor |= {"image_processor_type": kind, "resample": 3}
        processor |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return {family: str(folder) for family, folder in folders.items()}
