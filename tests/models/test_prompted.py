"""Each row of "Prompt tuning" in the pitfalls, and equality with stock PEFT."""

import shutil

import peft
import pytest
import safetensors.torch
import torch
import transformers

from arpo.errors import ArpoWarning, ConfigError
from arpo.models._backbone import open_backbone
from arpo.models._layers import recompute_layers
from arpo.types import NO_TOKEN, Example, Head

# Lengths so unequal that the batch is run in groups.
TEXTS = ["great " * 70, "dull", "the plot is thin", "fine", "slow " * 30]
ROWS = [
    Example(text, label) for text, label in zip(TEXTS, ["great", "dull", "fine"] * 2, strict=False)
]
REPLIES = [Example(text[:150], "the room " * (i + 1)) for i, text in enumerate(TEXTS)]
CAUSAL = ["gpt2", "llama", "qwen3", "mistral", "bloom"]
WRITERS = [*CAUSAL, "t5", "bart"]
WORDS = {"task.label_words.great": "lovely"}


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


def padded(lines, fill):
    return torch.nn.utils.rnn.pad_sequence(lines, batch_first=True, padding_value=fill)


def prompted_by_peft(base, task_type, prefix):
    sizes = {"token_dim": 32, "num_layers": 2, "num_attention_heads": 2}
    config = peft.PromptTuningConfig(
        task_type=task_type, num_virtual_tokens=6, num_transformer_submodules=1, **sizes
    )
    theirs = peft.get_peft_model(base, config).eval()
    prompt = theirs.prompt_encoder["default"].embedding.weight
    prompt.data.copy_(prefix)
    return theirs, prompt


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_a_heads_logits_and_gradients_equal_stock_peft(build, make_model, family):
    ours = build(family)
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        make_model(family), num_labels=3
    )
    base.load_state_dict(ours.model.networks[0].state_dict())
    prefix = ours.model.tuning.prefix()
    batch = ours.task.encode(ROWS)
    theirs, prompt = prompted_by_peft(base, "SEQ_CLS", prefix)
    got = ours(batch).logits
    want = theirs(input_ids=batch.input_ids, attention_mask=batch.attention_mask).logits
    close(got, want)
    close(
        torch.autograd.grad(got.square().sum(), prefix),
        torch.autograd.grad(want.square().sum(), prompt),
    )


@pytest.mark.parametrize("family", WRITERS)
def test_an_answers_loss_and_gradient_equal_stock_peft(build, make_model, family):
    ours = build(family, "generation")
    prefix = ours.model.tuning.prefix()
    batch = ours.task.encode(REPLIES)
    if family in CAUSAL:
        base = transformers.AutoModelForCausalLM.from_pretrained(make_model(family))
        theirs, prompt = prompted_by_peft(base, "CAUSAL_LM", prefix)
        rows = zip(batch.input_ids, batch.attention_mask.sum(1), batch.answers, strict=True)
        pairs = [(ids[:length], answer[answer != NO_TOKEN]) for ids, length, answer in rows]
        ids = padded([torch.cat(pair) for pair in pairs], -1)
        labels = padded(
            [torch.cat([text * 0 + NO_TOKEN, answer]) for text, answer in pairs], NO_TOKEN
        )
        want = theirs(
            input_ids=ids.clamp_min(0), attention_mask=(ids >= 0).long(), labels=labels
        ).loss
    else:
        base = transformers.AutoModelForSeq2SeqLM.from_pretrained(make_model(family))
        theirs, prompt = prompted_by_peft(base, "SEQ_2_SEQ_LM", prefix)
        want = theirs(
            input_ids=batch.input_ids, attention_mask=batch.attention_mask, labels=batch.answers
        ).loss
    got = -ours(batch).logits.sum() / (batch.answers != NO_TOKEN).sum()
    close(got, want)
    (gradient,) = torch.autograd.grad(got, prefix)
    close(gradient, torch.autograd.grad(want, prompt)[0])
    assert gradient.abs().sum(1).all()  # on T5, the prompt has reached the encoder


@pytest.mark.parametrize("tuning", ["split_prefix", "deep_prompt", "dept", "lora"])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {}),
        ("bert-mlm", WORDS),
        ("llama", {}),
        ("gpt2", WORDS),
        ("bloom", {}),
        ("gemma3_text", {}),
        ("opt", {}),
        ("t5", {}),
    ],
)
def test_a_row_reads_the_same_alone_and_in_a_batch(build, family, settings, tuning):
    model = build(family, settings=settings | {"model.tuning": tuning}, split=True)
    together = model(model.task.encode(ROWS))
    for index in (1, 4):
        alone = model(model.task.encode(ROWS[index : index + 1]))
        close([part[index] for part in together], [part[0] for part in alone])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_the_tokenizers_padding_side_changes_nothing(build, family, side):
    usual, other = build(family), build(family)
    other.task.tokeniser.tokenizer.padding_side = side
    assert torch.equal(usual.logits(ROWS), other.logits(ROWS))


@pytest.mark.parametrize("limit", [0, 40])
@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_packed_or_not_the_logits_are_the_same(build, family, limit):
    packed, other = build(family, "generation"), build(family, "generation")
    other.model._passes[0].pack_limit = limit
    batch = packed.task.encode(REPLIES)
    close(packed(batch).logits, other(batch).logits)
    rows = batch.attention_mask.sum() + (batch.answers != NO_TOKEN).sum()
    assert packed.model.tokens_seen == rows + 2 * 6 < other.model.tokens_seen  # two packs' prefixes


def test_only_models_that_a_pack_leaves_unchanged_are_packed(build):
    packs = {family: build(family).model._passes[0].pack_limit > 0 for family in CAUSAL}
    assert packs == {"gpt2": True, "llama": True, "qwen3": True, "mistral": False, "bloom": False}


def test_each_readout_sees_the_text_and_its_own_part_of_the_prefix(build):
    model = build("llama")
    body = model.model.body
    prefix = model.model.tuning.prefix()
    batch = model.task.encode(ROWS[1:3])
    out = model(batch)
    text = model.model.embed(batch)[1, :4]
    for slots, features in ((slice(0, 3), out.z_invariant), (slice(3, 6), out.z_specific)):
        visible = torch.ones(11, 11, dtype=torch.bool).tril()
        visible[10, :6] = False
        visible[10, slots] = True
        want = body(
            inputs_embeds=torch.cat([prefix, text, prefix[slots].mean(0, keepdim=True)])[None],
            attention_mask=torch.where(visible, 0, -1e30)[None, None],
            position_ids=torch.arange(11).clamp_max(9)[None],
        )
        close(features[1], want[0][0, -1])


def test_an_encoders_features_pool_their_own_slots(build):
    model = build("bert")
    batch = model.task.encode(ROWS[2:3])
    joined = torch.cat([model.model.tuning.prefix()[None], model.model.embed(batch)], 1)
    hidden = model.model.body(inputs_embeds=joined).last_hidden_state[0]
    close([z[0] for z in model(batch)[1:]], [hidden[0], hidden[:3].mean(0), hidden[3:6].mean(0)])


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize(
    ("family", "tuning"),
    [
        ("gpt2", "prompt"),
        ("llama", "deep_prompt"),
        ("qwen3", "dept"),
        ("llama", "lora"),
        ("t5", "deep_prompt"),
    ],
)
def test_generation_is_the_same_with_and_without_the_cache_and_alone(build, family, tuning, beams):
    model = build(family, "generation", {"model.tuning": tuning})

    def said(rows, **options):
        return model.generate(model.task.encode(rows), max_new_tokens=5, num_beams=beams, **options)

    cached = said(REPLIES[1:])
    assert cached == said(REPLIES[1:], use_cache=False) == [said([row])[0] for row in REPLIES[1:]]
    assert family == "t5" or len(set(cached)) > 1


@pytest.mark.parametrize("family", ["llama", "bart"])
def test_generation_follows_the_probabilities_that_training_scores(build, family):
    model = build(family, "generation")
    batch = model.task.encode(REPLIES[2:3])
    passes = model.model._passes[0]
    tokens = passes.generate(
        model.model._inputs(batch, None), {"max_new_tokens": 3, "pad_token_id": 0}
    )
    every = torch.arange(len(model.task.tokeniser.tokenizer))
    candidates = tokens.repeat(len(every), 1).index_copy(1, torch.tensor([2]), every[:, None])
    with torch.no_grad():
        scores = model(
            model.task.encode(REPLIES[2:3] * len(every))._replace(answers=candidates)
        ).logits
    assert scores[:, 2].argmax() == tokens[0, 2]


@pytest.mark.parametrize("tuning", ["split_prefix", "deep_prompt", "adapter"])
@pytest.mark.parametrize("family", ["distilbert", "llama", "t5"])
def test_checkpointing_saves_memory_and_changes_no_gradient(build, family, tuning):
    def gradients(recompute):
        model = build(family, settings={"model.tuning": tuning})
        if recompute:
            recompute_layers(model.model.body)
        saved = []

        def count(tensor):
            saved.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            loss = model(model.task.encode(ROWS)).logits.square().sum()
        weights = list(model.model.trained_parameters().values())
        return torch.autograd.grad(loss, weights), sum(saved)

    plain, all_saved = gradients(False)
    recomputed, fewer_saved = gradients(True)
    close(plain, recomputed)
    assert fewer_saved < 0.8 * all_saved


@pytest.mark.parametrize("family", ["bert", "gpt2", "t5"])
def test_text_is_cut_to_the_positions_left_by_the_prefix(build, family):
    model = build(family, settings={"model.prefix_length": 40, "data.max_length": 60})
    rows = [Example(row.text, template="{text} was it great ?") for row in ROWS]
    with pytest.warns(ArpoWarning, match="1 of 5 rows are cut") as caught:
        model.task.notify_of_cuts(rows)
    batch = model.task.encode(rows)
    assert (len(caught), batch.input_ids.shape[1]) == (1, 60 if family == "t5" else 56)
    assert "was it great?" in model.task.tokeniser.tokenizer.decode(batch.input_ids[0]).replace(
        " ?", "?"
    )
    assert model(batch).logits.isfinite().all()


def test_robertas_positions_start_after_its_padding(build):
    model = build("roberta", settings={"model.prefix_length": 40})
    assert model.task.encode(ROWS).input_ids.shape[1] == 55
    assert model.logits(ROWS).isfinite().all()


def test_an_empty_text_reads_where_the_tokenizer_adds_nothing(build):
    assert build("gpt2", settings={"model.tuning": "lora"}).logits([Example("")]).isfinite().all()


def test_what_cannot_be_a_backbone_is_refused(tmp_path, tiny_model):
    transformers.ViTConfig().save_pretrained(tmp_path / "images")
    with pytest.raises(ConfigError, match="not a language model"):
        open_backbone(str(tmp_path / "images"))
    with pytest.raises(ConfigError, match="without its masked-language head"):
        open_backbone(tiny_model).networks([Head("words")], 0)
    folder = shutil.copytree(tiny_model, tmp_path / "pickled")
    torch.save(
        safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()
    with pytest.raises(ConfigError, match="safetensors"):
        open_backbone(str(folder)).networks([Head("sequence")], 0)
