"""Training speed and memory against PEFT, on the same rows in the same dtype."""

import itertools
import statistics
import time
from pathlib import Path

import pytest
import torch

from arpo._serialise import dumps, loads
from arpo.data._sampler import batches
from arpo.types import NO_TOKEN
from benchmarks.gpu.models import RANDOM_MODELS, random_model
from tests.support import DEMO, EVERY_PART, FROM_SCRATCH, SHARED, megabytes, python, trainer_of

peft = pytest.importorskip("peft")
transformers = pytest.importorskip("transformers")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BFLOAT16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()  # not emulated

# The language models learn to write the label. Each has its prefix length and its timed steps.
CASES = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", "classification", 20, 32),
    "flan-t5-small": ("google/flan-t5-small", "generation", 20, 12),
    "SmolLM2-135M": ("HuggingFaceTB/SmolLM2-135M-Instruct", "generation", 60, 4),
}
DOWNLOADED = list(CASES)
CASES["e5-small-v2"] = ("intfloat/e5-small-v2", "classification", 20, 32)
# These need no network, and read the demo's rows.
CASES |= {
    "random encoder": ("encoder", "classification", 20, 32),
    "random 1B causal": ("causal", "generation", 60, 16),
}
BATCH = 16


def model_and_data(case):
    name, task, _, _ = CASES[case]
    sources = sorted((SHARED / "uci_sentences").glob("*_labelled.txt"))
    if name in RANDOM_MODELS:
        name = random_model(name)
        sources = sorted(DEMO.glob("*.tsv"))
    elif not sources:
        pytest.skip("../shared/data is absent")
    return {"model.name": name, "data.source": sources, "task.name": task, "train.balanced": False}


def ours(case, folder, method="prompt"):
    settings = model_and_data(case) | {"out": f"{folder}/{method}", "train.mixed_precision": "none"}
    settings |= {"model.prefix_length": CASES[case][2]}
    if method == "arpo":
        settings |= EVERY_PART
    return trainer_of(
        FROM_SCRATCH | settings | {"method": method, "train.steps": 300, "gate.name": "never"}
    )


class Peft:
    """The usual loop: padded batches of rows that were tokenised beforehand."""

    def __init__(self, case, lora=False):
        name, task, length, _ = CASES[case]
        name = random_model(name) if name in RANDOM_MODELS else name
        config = transformers.AutoConfig.from_pretrained(name)
        if task == "classification":
            kind = "SEQ_CLS"
            auto_class = transformers.AutoModelForSequenceClassification
        elif config.is_encoder_decoder:
            kind = "SEQ_2_SEQ_LM"
            auto_class = transformers.AutoModelForSeq2SeqLM
        else:
            kind = "CAUSAL_LM"
            auto_class = transformers.AutoModelForCausalLM
        base = auto_class.from_pretrained(name, dtype=torch.float32)
        tuning = (
            peft.LoraConfig(task_type=kind, r=8, lora_alpha=16, target_modules="all-linear")
            if lora
            else peft.PromptTuningConfig(
                task_type=kind, num_virtual_tokens=length, num_transformer_submodules=1
            )
        )
        self.model = peft.get_peft_model(base, tuning).to(DEVICE).eval()  # no dropout, as ours
        self.optimiser = torch.optim.AdamW([w for w in self.model.parameters() if w.requires_grad])

    def step(self, inputs, bfloat16=False):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16):
            loss = self.model(**inputs).loss
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()


def peft_inputs(trainer, batch):
    if trainer.model.backbone.family != "causal":
        labels = batch.targets if batch.answers is None else batch.answers
        return {
            "input_ids": batch.input_ids,
            "attention_mask": batch.attention_mask,
            "labels": labels,
        }
    rows = zip(batch.input_ids, batch.attention_mask.sum(1), batch.answers, strict=True)
    pairs = [(ids[:length], answer[answer != NO_TOKEN]) for ids, length, answer in rows]
    pad = torch.nn.utils.rnn.pad_sequence
    ids = pad([torch.cat(pair) for pair in pairs], True, -1)
    labels = pad(
        [torch.cat([text * 0 + NO_TOKEN, answer]) for text, answer in pairs], True, NO_TOKEN
    )
    return {"input_ids": ids.clamp_min(0), "attention_mask": (ids >= 0).long(), "labels": labels}


def encoded(trainer, steps):
    """The batches that the trainer will draw, and the same rows regrouped by length."""
    task = trainer.model.tasks["main"]
    stream = batches(trainer.corpora["main"].train, BATCH, balanced=False, seed=0)
    shuffled = list(itertools.islice(stream, steps))
    rows = sorted(itertools.chain(*shuffled), key=lambda row: len(task.sequences([row])[0][0]))
    grouped = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
    return [list(map(task.encode, kind)) for kind in (shuffled, grouped)]


def check_equal(trainer, rival, batch):
    predictor = trainer.loop.losses["main"].predictor
    prefix = trainer.model.tuning.prefix()
    prompt = rival.model.prompt_encoder["default"].embedding.weight
    prompt.data.copy_(prefix)
    logits = predictor(batch).logits
    if batch.answers is None:
        rival.model.base_model.classifier.modules_to_save["default"].load_state_dict(
            trainer.model.networks[0].classifier.state_dict()
        )
        loss = predictor.task.losses(logits, batch).mean()
    else:
        loss = -logits.sum() / (batch.answers != NO_TOKEN).sum()
    theirs = rival.model(**peft_inputs(trainer, batch)).loss
    (got,) = torch.autograd.grad(loss, prefix)
    (want,) = torch.autograd.grad(theirs, prompt)
    assert loss.item() == pytest.approx(theirs.item(), rel=1e-4)
    assert (got - want).norm() < 1e-3 * want.norm()


def mean_seconds(steps, pairs):
    """Each step is given a shuffled batch and a grouped one, and they take turns."""
    seconds = {name: [] for name in steps}
    for pair in pairs:
        for name, step in steps.items():
            start = time.perf_counter()
            step(pair)
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.fmean(times) for name, times in seconds.items()}


@pytest.mark.parametrize("case", ["e5-small-v2", "MiniLM", "random encoder"])
def test_the_default_step(case, record, tmp_path):
    """LoRA on every linear layer, with the gate closed, as PEFT makes no attack."""
    settings = model_and_data(case) | {"gate.name": "never", "train.steps": 300}
    settings |= {"model.tuning": "lora"}
    settings |= {"train.keep_best": False, "model.respell": False, "model.pooling": "mean"}
    full = trainer_of(settings | {"out": tmp_path / "full", "train.mixed_precision": "none"})
    rival = Peft(case, lora=True)
    pairs = [
        [peft_inputs(full, batch) for batch in pair]
        for pair in zip(*encoded(full, CASES[case][3]), strict=True)
    ]
    steps = {
        "ours": lambda _: full.training_step(),
        "PEFT": lambda pair: rival.step(pair[0]),
        "PEFT, grouped": lambda pair: rival.step(pair[1]),
    }
    if BFLOAT16:
        half = trainer_of(
            settings | {"out": tmp_path / "half", "train.mixed_precision": "bfloat16"}
        )
        steps["half"] = lambda _: half.training_step()
        steps["PEFT, half"] = lambda pair: rival.step(pair[1], bfloat16=True)
    mean = mean_seconds(steps, pairs)
    row = {"Backbone": case, "Rows a second": f"{BATCH / mean['ours']:.0f}"}
    row |= {name: f"{mean[name] / mean['ours']:.1f}x" for name in ("PEFT", "PEFT, grouped")}
    if BFLOAT16:
        row["In bfloat16: rows a second"] = f"{BATCH / mean['half']:.0f}"
        row["PEFT, grouped, in bfloat16"] = f"{mean['PEFT, half'] / mean['half']:.1f}x"
    record("The default step", row)


@pytest.mark.parametrize("case", [case for case in CASES if case != "e5-small-v2"])
def test_rows_a_second(case, record, tmp_path):
    if case == "random 1B causal" and DEVICE == "cpu":
        pytest.skip("it needs a GPU")
    trainer = ours(case, tmp_path)
    closed = ours(case, tmp_path, "arpo")
    rival = Peft(case)
    shuffled, grouped = encoded(trainer, CASES[case][3])
    # These also warm all three up.
    check_equal(closed, rival, shuffled[0])
    check_equal(trainer, rival, shuffled[0])
    pairs = [
        [peft_inputs(trainer, batch) for batch in pair]
        for pair in zip(shuffled, grouped, strict=True)
    ]
    steps = {
        "prompt": lambda _: trainer.training_step(),
        "PEFT": lambda pair: rival.step(pair[0]),
        "PEFT, grouped": lambda pair: rival.step(pair[1]),
        "ARPO": lambda _: closed.training_step(),
    }
    mean = mean_seconds(steps, pairs)
    row = {"Backbone": case, "L": CASES[case][2], "Rows a second": f"{BATCH / mean['prompt']:.0f}"}
    row |= {name: f"{mean[name] / mean['prompt']:.1f}x" for name in ("PEFT", "PEFT, grouped")}
    record("Training", row | {"ARPO, gate closed": f"{mean['ARPO'] / mean['prompt'] - 1:+.0%}"})


def train_alone(case, folder, who):
    """Prints this process's peak memory over the case's steps."""
    inputs = Path(folder, "inputs")
    steps = CASES[case][3]
    if who == "ours":
        trainer = ours(case, folder)
        inputs.write_bytes(
            dumps([peft_inputs(trainer, batch) for batch in encoded(trainer, steps)[0]])
        )
        for _ in range(steps):
            trainer.training_step()
    else:
        rival = Peft(case)
        for batch in loads(inputs.read_bytes()):
            rival.step(batch)
    print(megabytes("VmHWM"))


@pytest.mark.parametrize("case", DOWNLOADED)
@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")
def test_peak_memory(case, record, tmp_path):
    call = "from benchmarks.test_training import train_alone; train_alone({!r}, {!r}, {!r})"
    peaks = {
        who: python(call.format(case, str(tmp_path), who)).split()[-1] for who in ("ours", "PEFT")
    }
    record("Peak memory of the process, in MB", {"Backbone": case} | peaks)
