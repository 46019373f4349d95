import json

import pytest
import torch

import arpo
from arpo.errors import ExportError
from arpo.inference._export.peft import to_peft
from arpo.inference._export.subject import Subject
from arpo.types import Example
from tests.support import python

TEXTS = ["plot cast script was great", "dull"]
# Gives the logits of each folder's adapter for TEXTS, as its usage.json tells.
STOCK_PEFT = """
    import json, sys
    sys.modules["arpo"] = None
    import peft, torch, transformers

    def logits(folder, text):
        usage = json.load(open(f"{folder}/usage.json"))
        size = {"num_labels": usage["num_labels"]} if usage["num_labels"] else {}
        name = f"{folder}/{usage['base_folder']}"
        base = getattr(transformers, usage["auto_class"]).from_pretrained(name, **size)
        model = peft.PeftModel.from_pretrained(base, folder).eval()
        inputs = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
        if base.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.tensor([[base.config.decoder_start_token_id]])
        out = model(**inputs).logits[0]
        return (out[-1, usage["label_token_ids"]] if usage["label_token_ids"] else out).tolist()

    print(json.dumps([[logits(folder, text) for text in %r] for folder in %r]))
"""


def test_stock_peft_gives_the_same_logits_with_no_arpo(fit, make_model, tmp_path):
    cases = [
        *((family, {}) for family in ("bert", "roberta", "distilbert", "bert-mlm", "gpt2", "t5")),
        ("llama", {"task.label_words": {"Good": "great", "Bad": "dull"}}),
        ("qwen3", {"model.tuning": "deep_prompt"}),
        ("bert", {"model.tuning": "lora"}),
        ("gpt2", {"method": "lora"}),
        ("t5", {"method": "lora"}),
    ]
    short = {
        "train.steps": 4,
        "data.target": [],
        "data.validation": 0.02,
        "evaluation.rows": 1,
        "evaluation.suite_rows": 0,
        "evaluation.probes": False,
    }
    ours = []
    folders = []
    for index, (family, settings) in enumerate(cases):
        paths = {"model.name": make_model(family), "out": tmp_path / f"run{index}"}
        model = arpo.load(fit(settings | short | paths))
        folders.append(str(tmp_path / f"adapter{index}"))
        model.export(folders[-1])
        ours.append(model.predictor.logits(list(map(Example, TEXTS))))
    theirs = json.loads(python(STOCK_PEFT % (TEXTS, folders)).splitlines()[-1])
    torch.testing.assert_close(torch.stack(ours), torch.tensor(theirs), atol=1e-4, rtol=1e-3)
    with pytest.raises(ExportError, match="not empty"):
        model.export(folders[0])


@pytest.mark.parametrize(
    ("family", "task", "tuning"),
    [
        ("bert", "extractive_qa", "prompt"),
        ("llama", "generation", "deep_prompt"),
        ("t5", "generation", "prompt"),
    ],
)
def test_the_check_passes_other_heads_and_catches_a_difference(build, family, task, tuning):
    model = build(family, task, {"model.tuning": tuning})
    to_peft(Subject(model.model, "main"))
    model.model.tuning.shift = lambda embeddings: -embeddings
    with pytest.raises(ExportError, match="logits would differ"):
        to_peft(Subject(model.model, "main"))


@pytest.mark.parametrize(
    ("family", "task", "settings", "reason"),
    [
        ("bert", "classification", {"model.tuning": "dept"}, "no DePT"),
        ("bert", "classification", {"model.tuning": "deep_prompt"}, "cached keys"),
        ("bert", "classification", {"model.tuning": "full"}, "no adapter"),
        ("bert-mlm", "classification", {"task.label_words.great": "lovely"}, "masked language"),
        ("t5", "multiple_choice", {}, "reads the encoder"),
    ],
)
def test_what_peft_cannot_hold_is_explained(build, family, task, settings, reason):
    with pytest.raises(ExportError, match=reason):
        to_peft(Subject(build(family, task, settings).model, "main"))
