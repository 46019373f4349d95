"""`python -m tests.training.two_processes MODEL FOLDER CLIP PICTURES`, as each of two processes.

Each saves what it saw to FOLDER/RANK.safetensors.
"""

import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import transformers

from arpo._serialise import dumps
from arpo.data import read_corpus
from arpo.estimators import HSIC
from arpo.evaluation import Predictor
from arpo.models import PromptedModel
from arpo.optim import ProcessGroup
from arpo.training import RobustTrainerMixin, _embedding
from arpo.types import no_progress
from tests.distill.two_processes import distilled, distilled_from_a_new_teacher
from tests.estimators.two_processes import check_across_processes
from tests.support import DEMO


def predictor_and_rows(name):
    corpus = read_corpus(DEMO / "films.tsv")
    model = PromptedModel.from_pretrained(name, corpus, tuning="none", device="cpu")
    return Predictor.of(model, "main").remembering(), corpus.train[:33]


class RobustTrainer(RobustTrainerMixin, transformers.Trainer):
    pass


def mixin_loss(name, folder, rows, penalty):
    """Returns the mixin's loss on these rows of a batch, whose two halves are two domains."""
    transformers.set_seed(0)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    network.training = True  # with no dropout
    batch = {
        "input_ids": torch.randint(5, 50, (16, 4)),
        "labels": torch.arange(16) % 2,
        "domain": torch.arange(16) // 8,
    }
    arguments = transformers.TrainingArguments(folder, report_to="none", use_cpu=True)
    trainer = RobustTrainer(network, arguments, domain_penalty=penalty, penalty_weight=1)
    return trainer.compute_loss(network, {key: x[rows] for key, x in batch.items()}).detach()


def mixin_penalty(name, folder, rows):
    return mixin_loss(name, folder, rows, HSIC()) - mixin_loss(name, folder, rows, None)


def main(name, folder, clip, pictures):
    predictor, rows = predictor_and_rows(name)
    processes = ProcessGroup()
    check_across_processes()
    _embedding._CHUNK_ROWS = 8  # so the last chunk has one row, and the second process none of it
    seen = {"features": _embedding.embed_shared(predictor, rows, no_progress)}
    seen["work"] = predictor.model.tokens_seen
    seen["recalled"] = predictor.features(rows)["head"]
    seen["work_after_recalling"] = predictor.model.tokens_seen
    seen["penalty"] = mixin_penalty(name, folder, slice(8 * processes.rank, 8 * processes.rank + 8))
    seen["distilled"] = distilled(clip, pictures, Path(folder, "student")).metrics
    seen["taught"] = distilled_from_a_new_teacher(clip, pictures, Path(folder, "taught")).metrics

    torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2))
    if processes.rank == 0:
        time.sleep(1)
    seen["message"] = processes.broadcast(f"from {processes.rank}")
    Path(folder, f"{processes.rank}.safetensors").write_bytes(dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
