"""Images and image-text models that are made on the spot."""

import json

import numpy as np
import torch
from PIL import Image

from tests.distill.toys import COLOURS, SIZE

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "this", "is", "a", "photo", "of", "no", *COLOURS]
TOKENS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
NORMALISATION = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}


def save_pictures(root):
    """Class folders of noisy colours, with a table of captions and one of labels beside them."""
    rng = np.random.default_rng(0)
    captions = ["image,caption"]
    labels = ["image,labels"]
    for name, colour in COLOURS.items():
        (root / "classes" / name).mkdir(parents=True)
        for number in range(12):
            file = f"classes/{name}/{number}.png"
            pixels = 100 + 50 * np.array(colour) + rng.normal(0, 20, (SIZE, SIZE, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / file)
            captions += [f"{file},{name}", f"{file},a {name} photo"]
            lit = [
                channel for channel, on in zip(("red", "green", "blue"), colour, strict=True) if on
            ]
            labels.append(f"{file},{'|'.join(lit)}")
    (root / "captions.csv").write_text("\n".join(captions))
    (root / "labels.csv").write_text("\n".join(labels))
    return root


def save_tiny_models(root):
    """The folders of a randomly initialised CLIP and SigLIP."""
    import tokenizers
    import transformers

    core = tokenizers.BertWordPieceTokenizer({word: i for i, word in enumerate(WORDS)})
    text = {"vocab_size": len(WORDS), **TOKENS}
    processors = {
        "clip": {"size": {"shortest_edge": SIZE}, "crop_size": SIZE, "do_center_crop": True},
        "siglip": {"size": {"height": SIZE, "width": SIZE}},
    }
    folders = {}
    for family, processor in processors.items():
        folder = root / family
        folders[family] = str(folder)
        config = transformers.AutoConfig.for_model(
            family,
            text_config={**SIZES, **text, "max_position_embeddings": 64},
            vision_config={**SIZES, "image_size": SIZE, "patch_size": 4},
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
        processor |= NORMALISATION
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folders


def save_backbones(root):
    """The folders of a random ResNet and DINOv2."""
    import transformers

    configs = {
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]),
        "dinov2": transformers.Dinov2Config(**SIZES, image_size=2 * SIZE, patch_size=4),
    }
    for name, config in configs.items():
        with torch.random.fork_rng():
            torch.manual_seed(0)
            transformers.AutoModel.from_config(config).save_pretrained(root / name)
        (root / name / "preprocessor_config.json").write_text(json.dumps(NORMALISATION))
    return {name: str(root / name) for name in configs}


def save_captioners(root):
    """The folders of a random chat model, a BLIP, and an encoder with a decoder."""
    import transformers

    marks = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]
    words = [*WORDS, *marks]
    text = SIZES | TOKENS | {"vocab_size": len(words) + 40, "initializer_range": 0.3}
    vision = SIZES | {"image_size": 2 * SIZE, "patch_size": 4, "initializer_range": 0.1}
    square = NORMALISATION | {"size": {"height": 2 * SIZE, "width": 2 * SIZE}}
    side = {"longest_edge": 2 * SIZE}
    template = (
        "{% for m in messages %}{% for c in m['content'] %}"
        "{{ '<image>' if c['type'] == 'image' else c['text'] }}{% endfor %}"
        "{{ '<end_of_utterance>' if m['role'] == 'assistant' else ' is ' }}{% endfor %}"
    )
    chat = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(size=side, max_image_size=side, **NORMALISATION),
        tokenizer(words, additional_special_tokens=marks),
        image_seq_len=4,
        chat_template=template,
    )
    decoder = transformers.BertConfig(**text, is_decoder=True, add_cross_attention=True)
    parts = {
        "chat": (
            transformers.Idefics3Config(
                text_config=text | {"model_type": "llama"},
                vision_config=vision,
                image_token_id=words.index("<image>"),
                pad_token_id=0,
            ),
            chat,
        ),
        "blip": (
            transformers.BlipConfig(text_config=text | {"sep_token_id": 3}, vision_config=vision),
            transformers.BlipProcessor(transformers.BlipImageProcessor(**square), tokenizer(words)),
        ),
        "encoder-decoder": (
            transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
                transformers.ViTConfig(**vision), decoder, decoder_start_token_id=2, **TOKENS
            ),
            transformers.ViTImageProcessor(**square),
            tokenizer(words),
        ),
    }
    for name, (config, *processors) in parts.items():
        with torch.random.fork_rng():
            torch.manual_seed(0)
            network = transformers.AutoModelForImageTextToText.from_config(config)
        for part in (network, *processors):
            part.save_pretrained(root / name)
    return {name: str(root / name) for name in parts}


def tokenizer(words, **options):
    import tokenizers
    import transformers

    core = tokenizers.BertWordPieceTokenizer({word: i for i, word in enumerate(words)})
    return transformers.BertTokenizerFast(
        tokenizer_object=core._tokenizer,
        model_input_names=["input_ids", "attention_mask"],
        **options,
    )
