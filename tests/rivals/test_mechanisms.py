"""The mechanism that defines each rival, against a reference that is written out here."""

import copy
import dataclasses
import itertools
import math

import pytest
import torch
from torch.distributions import Categorical
from torch.nn.functional import cross_entropy, gelu, layer_norm, silu

import arpo
from arpo.data import read_corpus
from arpo.errors import ConfigError, ExportError
from arpo.evaluation import Predictor
from arpo.models import PromptedModel, TaskSpec
from arpo.rivals._infoprompt import _capped_info_nce, _from_standard
from arpo.rivals._udapter import multi_kernel_mmd
from arpo.training import (
    Attempt,
    Callback,
    ClosedFormHead,
    DAdEE,
    InfoPrompt,
    StepBatch,
    Trainer,
    TrainingArguments,
    UDApter,
    XPrompt,
)
from arpo.types import Example

STAGES = {
    "attempt": Attempt,
    "xprompt": lambda **options: XPrompt(**{"rows": 3} | options),
    "infoprompt": InfoPrompt,
    "udapter": UDApter,
    "dadee": DAdEE,
}


@pytest.fixture(scope="module")
def corpus(toy_files):
    return read_corpus(toy_files[:2], toy_files[2], unlabelled=toy_files[2])


@pytest.fixture
def rival(tiny_model, corpus):
    def build(name, steps, lr=None, callbacks=(), rows=corpus, options=None, **shape):
        shape = {"tuning": name, "prefix_length": 6, "pooling": "mean"} | shape
        model = PromptedModel.from_pretrained(tiny_model, rows, **shape)
        args = TrainingArguments(steps=steps, lr=lr, keep_best=False, save_every=0)
        stages = [STAGES[name](**options or {}), ClosedFormHead(1.0, split=False)]
        return Trainer(model, rows, args, stages=stages, callbacks=callbacks)

    return build


pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")


def accuracy(model, rows):
    return float((Predictor.of(model, "main").margins(rows) > 0).double().mean())


def held_out_loss(model, corpus):
    predictor = Predictor.of(model, "main")
    rows = corpus.validation
    return cross_entropy(predictor.logits(rows), predictor.task.targets(rows))


def states_of(model, rows):
    with torch.no_grad():
        return model.layer_states(model.tasks["main"].encode(rows))


def normalised(vector):
    return layer_norm(vector, vector.shape[-1:])


class Interrupt(Callback):
    """Stops the training once at each place: whether it is in the first phase, and its step."""

    def __init__(self, *places):
        self.places = list(places)
        self.seen = []

    def on_progress(self, stage, done, total):
        if stage.endswith("Training"):
            self.seen.append((stage != "Training", done))
            if self.seen[-1] in self.places:
                self.places.remove(self.seen[-1])
                raise KeyboardInterrupt


@pytest.mark.parametrize("name", STAGES)
def test_it_resumes_in_either_phase_and_loads_and_exports_or_says_why_not(rival, name, tmp_path):
    whole = rival(name, 4)
    whole.train()
    stops = Interrupt((False, 2)) if name == "infoprompt" else Interrupt((True, 1), (False, 2))
    while stops.places:
        with pytest.raises(KeyboardInterrupt):
            rival(name, 4, callbacks=[stops]).train(tmp_path / "run")
    resumed = rival(name, 4, callbacks=[stops])
    resumed.train(tmp_path / "run")
    assert len(stops.seen) == (4 if name == "infoprompt" else 8)  # no step is taken twice
    assert resumed.history == whole.history
    resumed.save(tmp_path / "run")

    loaded = arpo.load(tmp_path / "run")
    rows = whole.corpora["main"].target[:8]
    expected = Predictor.of(whole.model, "main").logits(rows).softmax(-1)
    chances = loaded.predict_proba([row.text for row in rows])
    torch.testing.assert_close(chances.float(), expected)
    if name == "xprompt":
        loaded.export(tmp_path / "adapter", format="peft")  # which checks its own logits
    else:
        with pytest.raises(ExportError, match="PEFT has no"):
            loaded.export(tmp_path / "adapter", format="peft")


def test_attempt_mixes_frozen_source_prompts_by_the_text(rival, corpus):
    start = rival("attempt", 0, options={"steps": 6})
    start.train()
    trainer = rival("attempt", 30, options={"steps": 6})
    trainer.train()
    model = trainer.model
    tuning = model.tuning
    assert torch.equal(tuning.sources, start.model.tuning.sources)
    assert torch.equal(start.model.tuning.prefix(), tuning.sources[0])
    assert not torch.allclose(*tuning.sources)
    assert held_out_loss(model, corpus) < 0.8 * held_out_loss(start.model, corpus)
    assert not torch.equal(tuning.down, start.model.tuning.down)
    assert tuning.query_norm.bias.any()

    rows = [Example("plot was dull"), corpus.train[0], corpus.train[-1]]
    attentions = []
    logits = Predictor.of(model, "main").logits(rows)
    prompts = [*tuning.sources, tuning.prefix()]
    for row, ours in zip(rows, logits, strict=True):
        text = model.embed(model.tasks["main"].encode([row]))[0]
        query = normalised(silu(normalised(text.amax(0)) @ tuning.down) @ tuning.up)
        query = query * tuning.query_norm.weight + tuning.query_norm.bias
        scores = torch.stack([normalised(prompt.amax(0)) @ query for prompt in prompts])
        attention = (scores / math.sqrt(len(query))).softmax(0)
        attentions.append(attention)
        mixed = sum(share * prompt for share, prompt in zip(attention, prompts, strict=True))
        prompt = prompts[-1] + mixed
        hidden = model.body(inputs_embeds=torch.cat([prompt, text])[None])[0]
        expected = model.readout(0)(normalised(hidden.mean(1)))[0][0]
        torch.testing.assert_close(ours, expected, atol=2e-3, rtol=1e-3)
    assert not torch.allclose(attentions[0], attentions[1], atol=1e-3)


@pytest.mark.parametrize(
    ("family", "task"),
    [("gpt2", "classification"), ("t5", "generation"), ("bert", "extractive_qa")],
)
def test_attempt_with_no_source_is_a_prompt_twice_as_large(make_model, family, task):
    spec = TaskSpec(task, {"labels": ["great", "dull"]} if task == "classification" else {})
    mixture, plain = (
        PromptedModel.from_pretrained(
            make_model(family), spec, tuning=name, prefix_length=3, closed_form_head=False
        )
        for name in ("attempt", "prompt")
    )
    plain.tuning.prefix().data.mul_(2)
    for ours, theirs in zip(mixture.head_parameters, plain.head_parameters, strict=True):
        ours.data = theirs.data = torch.linspace(-1, 1, ours.numel()).view_as(ours)
    rows = [Example(text, "dull", pair="the plot was dull") for text in ("plot", "was the cast")]
    batch = plain.tasks["main"].encode(rows)
    torch.testing.assert_close(mixture(batch).logits, plain(batch).logits, atol=1e-4, rtol=1e-4)


def test_attempt_takes_the_prompts_of_earlier_runs(rival, tmp_path):
    source = rival("infoprompt", 2, tuning="prompt")
    source.train()
    source.save(tmp_path)
    trainer = rival("attempt", 1, options={"runs": [tmp_path]})
    trainer.train()
    assert torch.equal(trainer.model.tuning.sources, source.model.tuning.prefix()[None])
    with pytest.raises(ConfigError, match="prompts of 5 vectors"):
        rival("attempt", 1, options={"runs": [tmp_path]}, prefix_length=5)


def test_xprompt_prunes_what_the_loss_is_least_sensitive_to(rival, corpus):
    def trained(steps, share):
        options = {"token_share": share, "piece_share": share, "pieces": 4, "steps": 5, "rows": 4}
        trainer = rival("xprompt", steps, 0.05, options=options, closed_form_head=False)
        trainer.train()
        return trainer.model

    unpruned = trained(0, 0)
    pruned = trained(0, 1 / 3)
    retrained = trained(70, 1 / 3)
    assert torch.equal(pruned.tuning.prompt_embeddings, unpruned.tuning.prompt_embeddings)
    batch = unpruned.tasks["main"].encode(arpo.evaluation.fixed_sample(corpus.train, 4))

    @torch.no_grad()
    def importance(kept, where):
        """By central differences in the mask."""
        losses = []
        for change in (1.01, 0.99):
            mask = kept.clone()
            mask[where] *= change
            unpruned.tuning.mask = mask.repeat_interleave(8, 1)
            losses.append(cross_entropy(unpruned(batch).logits, batch.targets, reduction="none"))
        return float((losses[0] - losses[1]).abs().mean())

    kept = torch.ones(6, 4)
    kept[sorted(range(6), key=lambda token: importance(kept, token))[:2]] = 0
    for piece in sorted(map(tuple, kept.nonzero().tolist()), key=lambda p: importance(kept, p))[:5]:
        kept[piece] = 0
    assert torch.equal(retrained.tuning.prefix() != 0, kept.repeat_interleave(8, 1).bool())
    assert accuracy(retrained, corpus.validation) > max(0.8, accuracy(pruned, corpus.validation))


def test_a_shared_infoprompt_lowers_its_two_infonce_losses_through_the_prompt(rival, corpus):
    def losses(model):
        """With the critics at their start, which are cosines."""
        bare = copy.deepcopy(model)
        bare.tuning.length = 0
        prompt = model.tuning.prefix().mean(0)
        readout = model.readout(0)

        def loss(positive, negatives):
            return -(10 * torch.cat([positive[None], negatives])).log_softmax(0)[0].item()

        cosine = torch.cosine_similarity
        encode = model.tasks["main"].encode
        head = [
            loss(
                cosine(prompt, weight, 0).abs(),
                cosine(model.embed(encode([row]))[0], weight[None]).abs(),
            )
            for row, weight in itertools.product(rows, (readout.invariant @ readout.weight).T)
        ]
        others = cosine(bare(encode(rows)).z_head, prompt[None])
        states = [loss(cosine(prompt, z, 0), others) for z in model(encode(rows)).z_head]
        return sum(head) / len(head), sum(states) / len(states)

    def trained(steps, head, representation):
        options = {"head_weight": head, "representation_weight": representation}
        trainer = rival("infoprompt", steps, options=options, tuning="prompt")
        trainer.train()
        return trainer

    rows = [*corpus.train[:4], Example("dull", "Bad")]
    start = trained(0, 0.1, 0.05)
    model = start.model
    batch = model.tasks["main"].encode(rows)
    stage_loss = start.stages[0].loss(start.context, "main")
    terms = stage_loss(StepBatch(rows, [], batch, model.embed(batch), model))
    head, representation = losses(model)
    assert terms["head_information"].item() == pytest.approx(0.1 * head, rel=1e-3)
    assert terms["representation_information"].item() == pytest.approx(
        0.05 * representation, rel=1e-3
    )
    plain = losses(trained(25, 0, 0).model)
    usual = trained(25, 0.1, 0.05)
    assert (torch.tensor(losses(usual.model)) < torch.tensor(plain)).all()
    assert held_out_loss(usual.model, corpus) < 0.8 * held_out_loss(model, corpus)
    assert set(usual.model.trained_weights()) == set(model.trained_weights())


def test_infoprompt_makes_each_prompt_from_the_unprompted_text(rival, corpus):
    start = rival("infoprompt", 0)
    start.train()
    trainer = rival("infoprompt", 30)
    trainer.train()
    model = trainer.model
    tuning = model.tuning
    assert held_out_loss(model, corpus) < held_out_loss(start.model, corpus)

    rows = [Example("plot was dull"), corpus.train[0], corpus.train[-1]]
    prompts = []
    for row, ours in zip(rows, Predictor.of(model, "main").logits(rows), strict=True):
        text = model.embed(model.tasks["main"].encode([row]))
        state = model.body(inputs_embeds=text)[0][0].mean(0)
        hidden = gelu(normalised(state) @ tuning.down)
        prompts.append(tuning.prefix() + (hidden[:, None, None] * tuning.up).sum(0))
        states = model.body(inputs_embeds=torch.cat([prompts[-1][None], text], 1))[0]
        expected = model.readout(0)(normalised(states.mean(1)))[0][0]
        torch.testing.assert_close(ours, expected, atol=2e-3, rtol=1e-3)
    assert not torch.allclose(prompts[0], prompts[1], atol=1e-4)

    weak = rival("infoprompt", 30, options={"head_weight": 0.001})
    weak.train()
    usual_losses = [step["head_information"] / 0.1 for step in trainer.history[10:]]
    weak_losses = [step["head_information"] / 0.001 for step in weak.history[10:]]
    assert sum(usual_losses) < sum(weak_losses)
    assert 0 < trainer.history[0]["representation_information"] < 0.2 * 2


def test_a_row_above_infoprompts_cap_gives_no_gradient():
    scores = torch.tensor([[1.0, 0.0, 0.0], [-3.0, 0.0, 0.0]], requires_grad=True)
    loss = _capped_info_nce(scores)
    assert loss.item() == pytest.approx((math.log(1 + 2 / math.e) + 2) / 2)
    loss.backward()
    assert scores.grad[0].all()
    assert not scores.grad[1].any()


def test_infoprompts_bottleneck_is_the_divergence_from_a_standard_normal():
    normal = torch.distributions.Normal(torch.randn(5, 3), torch.rand(5, 3) + 0.1)
    expected = torch.distributions.kl_divergence(normal, torch.distributions.Normal(0, 1))
    torch.testing.assert_close(_from_standard(normal), expected.mean())


def test_dadee_distils_at_its_temperature_clips_and_adapts_slowly(rival, corpus):
    def adapted(steps, **options):
        trainer = rival("dadee", steps, 1e-3, options={"steps": 0} | options)
        trainer.args = dataclasses.replace(trainer.args, warmup=0, weight_decay=0)
        trainer.train()
        return trainer

    source = adapted(0)
    start = source.model.trained_weights()

    def largest_move(trainer):
        weights = trainer.model.trained_weights()
        moves = [(weights[name] - start[name]).abs().max() for name in start if "layer" in name]
        return max(moves).item()

    slow = largest_move(adapted(3))
    assert slow == pytest.approx(0.2 * largest_move(adapted(3, adaptation_rate=1)), rel=0.1)

    model = source.model
    loss = source.stages[0].loss(source.context, "main")
    rows = corpus.train[:8]
    taught = model.tuning.logits(states_of(model, rows))
    model.load_trained_weights(adapted(5, adaptation_rate=5).model.trained_weights())
    learnt = model.tuning.logits(states_of(model, rows))
    batch = model.tasks["main"].encode(rows)
    terms = loss(StepBatch(rows, corpus.target[:8], batch, model.embed(batch), model))
    teacher, student = (Categorical(logits=logits.double() / 20) for logits in (taught, learnt))
    first, second = 400 * torch.distributions.kl_divergence(teacher, student).mean(1)
    assert terms["task"].item() == pytest.approx((first + 2 * second).item() / 3, rel=0.05)
    assert loss.hidden.abs().max().item() == pytest.approx(0.01)


def test_the_multi_kernel_mmd_is_the_u_statistic():
    x, y = torch.randn(9, 4, generator=torch.Generator().manual_seed(0)).double().split([5, 4])
    every = torch.cat([x, y + 1])
    scale = torch.cdist(every, every).square().mean()

    def mean_kernel(pairs):
        distances = torch.stack([(a - b).square().sum() for a, b in pairs])
        return sum((-distances / (scale * 2**power)).exp().mean() for power in range(-2, 3)) / 5

    within = sum(mean_kernel(itertools.permutations(rows, 2)) for rows in (x, y + 1))
    expected = within - 2 * mean_kernel(itertools.product(x, y + 1))
    torch.testing.assert_close(multi_kernel_mmd(x[None], y[None] + 1)[0], expected)


def test_udapter_aligns_the_domains_and_then_holds_that_adapter_still(rival, corpus):
    def divergence(model):
        return multi_kernel_mmd(*(states_of(model, rows) for rows in (corpus.train, corpus.target)))

    aligned, tuned = (rival("udapter", n, 0.01, options={"steps": 30}) for n in (0, 30))
    before = divergence(aligned.model)
    aligned.train()
    tuned.train()
    assert (divergence(aligned.model) < 0.5 * before).all()
    assert not aligned.model.tuning.up.any()
    assert torch.equal(tuned.model.tuning.domain_up, aligned.model.tuning.domain_up)
    assert accuracy(tuned.model, corpus.validation) > 0.95

    alone = aligned.model.untrained(tuning="adapter")
    alone.tuning.down.data, alone.tuning.up.data = aligned.model.tuning.buffers()
    expected = states_of(aligned.model, corpus.target)
    torch.testing.assert_close(states_of(alone, corpus.target), expected)


def test_dadee_aligns_every_layer_and_distils_into_frozen_exits(rival, corpus):
    def trained(steps, distillation=1.0):
        options = {"steps": 5, "distillation": distillation}
        trainer = rival("dadee", steps, 1e-4, options=options)
        trainer.train()
        return trainer.model

    source = trained(0)
    adapted = trained(30)
    undistilled = trained(30, 0.0)
    taught = states_of(source, corpus.validation)
    labels = source.tasks["main"].targets(corpus.validation)
    right = source.tuning.logits(taught).argmax(-1) == labels
    assert (right.double().mean(1) > 0.9).all()
    torch.testing.assert_close(adapted.tuning.exits.state_dict(), source.tuning.exits.state_dict())
    gap_before = multi_kernel_mmd(taught, states_of(source, corpus.target))
    gap_after = multi_kernel_mmd(taught, states_of(adapted, corpus.target))
    assert (gap_after < gap_before).all()

    def drift(model):
        learnt = source.tuning.logits(states_of(model, corpus.validation)).softmax(-1)
        return torch.dist(source.tuning.logits(taught).softmax(-1), learnt)

    assert drift(adapted) < drift(undistilled)


def test_a_row_leaves_at_the_first_exit_that_is_sure(rival, corpus):
    trainer = rival("dadee", 0)
    trainer.train()
    model = trainer.model
    rows = corpus.target[:21]
    first, last = model.tuning.logits(states_of(model, rows)).detach()
    sureness = first.softmax(-1).amax(-1)
    model.tuning.threshold.fill_(sureness.sort()[0][9:11].mean())
    leaves = sureness > model.tuning.threshold
    predictor = Predictor.of(model, "main")
    assert 0 < leaves.sum() < len(rows)
    expected = torch.where(leaves[:, None], first, last)
    torch.testing.assert_close(predictor.logits(rows), expected, atol=1e-3, rtol=1e-3)
    calls = []
    model.body.encoder.layer[1].register_forward_pre_hook(lambda *_: calls.append(1))
    for row in rows:
        predictor.logits([row])
    assert len(calls) == (~leaves).sum()


def test_mistakes_are_named(rival, toy_files):
    for name in ("udapter", "dadee"):
        with pytest.raises(ConfigError, match=r"data\.unlabelled"):
            rival(name, 1, rows=read_corpus(toy_files[0]))
    for name in STAGES:
        with pytest.raises(ConfigError, match=r"model\.tuning="):
            rival(name, 1, tuning="lora")
