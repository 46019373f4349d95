"""`RobustTrainerMixin`'s loss, against the stock model's."""

import peft
import pytest
import torch
import transformers

from arpo.estimators import HSIC
from arpo.gate import AlwaysGate
from arpo.perturb import Strategy, operators
from arpo.training import RobustTrainerMixin

LENGTHS = (7, 2, 5, 3, 7, 4, 6, 2)
PAD = 0
END = 3
NO_RADIUS = 1e-12  # a strategy drops an operator of strength 0


class RobustTrainer(RobustTrainerMixin, transformers.Trainer):
    pass


class TwoReplicas(torch.nn.DataParallel):
    """Splits a batch and joins the outputs as `DataParallel` does, on the CPU."""

    def forward(self, **inputs):
        outputs = [
            self.module(**{k: x[rows] if torch.is_tensor(x) else x for k, x in inputs.items()})
            for rows in (slice(0, 4), slice(4, 8))
        ]
        joined = {"loss": torch.stack([output.loss for output in outputs])}
        if inputs.get("output_hidden_states"):
            joined["hidden_states"] = [torch.cat([output.hidden_states[-1] for output in outputs])]
        return joined


def batch(side="right"):
    generator = torch.Generator().manual_seed(0)
    rows = [
        torch.cat([torch.randint(5, 50, (length - 1,), generator=generator), torch.tensor([END])])
        for length in LENGTHS
    ]
    ids = torch.nn.utils.rnn.pad_sequence(rows, True, PAD, side)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": torch.arange(8) // 4}


def training(folder, auto_class=transformers.AutoModelForSequenceClassification):
    """In training mode, with no dropout."""
    transformers.set_seed(0)
    network = auto_class.from_pretrained(folder, pad_token_id=PAD)
    network.training = True
    return network


@pytest.fixture
def loss_of(tmp_path):
    def loss(network, inputs, radius=None, wrapper=None, **options):
        attacks = [] if radius is None else [operators.create("fgsm", strength=radius, norm="l2")]
        arguments = transformers.TrainingArguments(tmp_path, report_to="none", use_cpu=True)
        trainer = RobustTrainer(
            network, arguments, strategy=Strategy(attacks), gate=AlwaysGate(), **options
        )
        return trainer.compute_loss(wrapper(network) if wrapper else network, inputs)

    return loss


@pytest.mark.parametrize(
    ("family", "side"),
    [
        ("gpt2", "right"),
        ("llama", "right"),
        ("llama", "left"),
        ("roberta", "left"),
        ("xlnet", "left"),
        ("longformer", "right"),
        ("t5", "right"),
        ("bart", "right"),
    ],
)
def test_the_attacked_pass_is_the_clean_one_at_radius_0(make_model, loss_of, family, side):
    network, inputs = training(make_model(family)), batch(side)
    table = network.get_input_embeddings().weight
    clean = network(**inputs).loss
    unmoved = loss_of(network, inputs, NO_RADIUS)
    torch.testing.assert_close(unmoved, 2 * clean)
    torch.testing.assert_close(*(torch.autograd.grad(x, table) for x in (unmoved, 2 * clean)))
    assert loss_of(network, inputs, 0.01) > unmoved


def test_the_attack_reaches_the_text_behind_a_peft_prompt(tiny_model, loss_of):
    config = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3)
    network = peft.get_peft_model(training(tiny_model), config)
    unmoved = loss_of(network, batch(), NO_RADIUS)
    torch.testing.assert_close(unmoved, 2 * network(**batch()).loss)
    assert loss_of(network, batch(), 0.01) > unmoved


def test_data_parallel_gives_the_loss_of_one_device(make_model, loss_of):
    network, inputs = training(make_model("llama")), batch() | {"domain": torch.arange(8) % 2}
    one, two = (
        loss_of(network, inputs, 0.1, wrapper, domain_penalty=HSIC())
        for wrapper in (None, TwoReplicas)
    )
    torch.testing.assert_close(two, one)


@pytest.mark.parametrize("writes", [False, True])
def test_the_domain_penalty_reads_t5s_encoder(make_model, loss_of, writes):
    inputs, domains = batch(), torch.arange(8) % 2
    classes = inputs["labels"]
    if writes:
        network = training(make_model("t5"), transformers.AutoModelForSeq2SeqLM)
        inputs["labels"] = torch.stack([classes + 5, torch.full((8,), END)], 1)
        classes = None
    else:
        network = training(make_model("t5"))
    encoder = network.base_model.get_encoder()
    rows = (ids[None, :length] for ids, length in zip(inputs["input_ids"], LENGTHS, strict=True))
    means = torch.cat([encoder(ids).last_hidden_state.mean(1) for ids in rows])
    penalty = HSIC()(means, domains, classes)
    loss = loss_of(network, inputs | {"domain": domains}, domain_penalty=HSIC(), penalty_weight=5)
    assert penalty > 1e-3
    torch.testing.assert_close(loss, network(**inputs).loss + 5 * penalty)


def test_a_compiled_model_is_attacked_too(tiny_model, loss_of):
    network = training(tiny_model)
    compiled = loss_of(network, batch(), 0.1, lambda net: torch.compile(net, backend="eager"))
    torch.testing.assert_close(compiled, loss_of(network, batch(), 0.1))
