"""`python -m tests.training.two_processes MODEL FOLDER`, as each of two processes.

Each saves what it saw to FOLDER/RANK.safetensors.
"""

import sys
import time
from datetime import timedelta
from pathlib import Path

import torch

from arpo._serialise import dumps
from arpo.data import read_corpus
from arpo.evaluation import Predictor
from arpo.models import PromptedModel
from arpo.optim import ProcessGroup
from arpo.training import _embedding
from arpo.types import no_progress
from tests.support import DEMO


def predictor_and_rows(name):
    corpus = read_corpus(DEMO / "films.tsv")
    model = PromptedModel.from_pretrained(name, corpus, tuning="none", device="cpu")
    return Predictor.of(model, "main").remembering(), corpus.train[:33]


def main(name, folder):
    predictor, rows = predictor_and_rows(name)
    processes = ProcessGroup()
    _embedding._CHUNK_ROWS = 8  # so the last chunk has one row, and the second process none of it
    seen = {"features": _embedding.embed_shared(predictor, rows, no_progress)}
    seen["work"] = predictor.model.tokens_seen
    seen["recalled"] = predictor.features(rows)["head"]
    seen["work_after_recalling"] = predictor.model.tokens_seen

    torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2))
    if processes.rank == 0:
        time.sleep(1)
    seen["message"] = processes.broadcast(f"from {processes.rank}")
    Path(folder, f"{processes.rank}.safetensors").write_bytes(dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
