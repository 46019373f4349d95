import shutil

import peft
import pytest
import safetensors.torch
import torch
import transformers

from arpo.errors import ArpoWarning, ConfigError
from arpo.models import tunings
from arpo.models._backbone import load_backbone
from arpo.models._prompted import PromptedModel
from arpo.tasks._classification import Classification
from arpo.types import Example

# Lengths so unequal that the batch is run in groups.
ROWS = [
    Example(text, "a") for text in ["great " * 70, "dull", "the plot is thin", "fine", "slow " * 30]
]


def build(folder, length=6):
    backbone = load_backbone(folder, None, 3, seed=0)
    model = PromptedModel(
        backbone, tunings.create("split_prefix", backbone=backbone.network, length=length)
    )
    return model, Classification(
        backbone.tokenizer, ["a", "b", "c"], backbone.positions - length, model.device
    )


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_logits_and_gradients_equal_stock_peft(make_encoder, family):
    folder = make_encoder(family)
    model, task = build(folder)
    base = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3)
    base.load_state_dict(model.network.state_dict())
    config = peft.PromptTuningConfig(
        task_type="SEQ_CLS", num_virtual_tokens=6, token_dim=32, num_layers=2, num_attention_heads=2
    )
    theirs = peft.get_peft_model(base, config).eval()
    prompt = theirs.prompt_encoder["default"].embedding.weight
    prompt.data.copy_(model.tuning.prefix())

    batch = task.encode(ROWS)
    logits = (
        model(batch).logits,
        theirs(input_ids=batch.input_ids, attention_mask=batch.attention_mask).logits,
    )
    gradients = [
        torch.autograd.grad(out.square().sum(), leaf)
        for out, leaf in zip(logits, (model.tuning.prefix(), prompt), strict=True)
    ]
    torch.testing.assert_close(*logits, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_a_row_reads_the_same_alone_and_features_pool_their_own_slots(tiny_model):
    model, task = build(tiny_model)
    together, batch = model(task.encode(ROWS)), task.encode(ROWS[2:3])
    joined = torch.cat([model.tuning.prefix()[None], model.embed(batch)], 1)
    hidden = model.network.base_model(inputs_embeds=joined).last_hidden_state[0]
    want = [model(batch).logits[0], hidden[0], hidden[:3].mean(0), hidden[3:6].mean(0)]
    torch.testing.assert_close([part[2] for part in together], want, atol=1e-5, rtol=1e-4)


def test_only_the_prefix_and_the_head_are_trained(tiny_model):
    assert set(build(tiny_model)[0].trained_weights()) == {
        "tuning.prompt_embeddings",
        "network.classifier.weight",
        "network.classifier.bias",
    }


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_text_is_cut_to_the_positions_left_by_the_prefix(make_encoder, family):
    model, task = build(make_encoder(family), length=40)
    with pytest.warns(ArpoWarning, match="1 of 5 rows are cut"):
        task.notify_of_cuts(ROWS)
    assert model(task.encode(ROWS)).logits.isfinite().all()


def test_attacks_may_move_only_the_users_own_tokens(tiny_model):
    _, task = build(tiny_model)
    rows = [
        Example(
            "great [MASK] old town",
            pair="fine",
            template="the plot : {text} ?",
            protected=("old town",),
        ),
        Example("dull", pair=""),
    ]
    batch = task.encode(rows)
    assert [
        task._tokenizer.decode(ids[kept])
        for ids, kept in zip(batch.input_ids, batch.editable, strict=True)
    ] == ["great fine", "dull"]
    scores = task.word_scores(rows, torch.arange(batch.input_ids.shape[1]).expand(2, -1).float())
    assert (scores[0]["great"], scores[0]["fine"], scores[1]) == (4, 10, {"dull": 1})


def test_other_families_and_pickled_weights_are_refused(tmp_path, tiny_model):
    transformers.GPT2Config().save_pretrained(tmp_path / "gpt")
    with pytest.raises(ConfigError, match="Only encoders"):
        load_backbone(str(tmp_path / "gpt"), None, 2, 0)
    folder = shutil.copytree(tiny_model, tmp_path / "pickled")
    torch.save(
        safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()
    with pytest.raises(ConfigError, match="safetensors"):
        load_backbone(str(folder), None, 2, 0)
