"""XPrompt (Ma et al., 2022): a prompt that is trained, pruned, and trained again."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from arpo.errors import require
from arpo.evaluation import Predictor, fixed_sample
from arpo.models import Prompt, tunings
from arpo.optim import ProcessGroup
from arpo.rivals._base import TwoPhaseRival, rivals
from arpo.training import Records, StageContext, head_stage


@tunings.register("xprompt")
class PrunedPrompt(Prompt):
    """A prompt whose pruned entries are 0, and stay so.

    Attributes:
        mask: (length, embedding width), of 0s and 1s. It is empty until the `XPrompt` stage prunes.
    """

    saves_buffers = True
    mask: Tensor

    def __init__(self, backbone: Any, *, length: int = 20, seed: int = 0) -> None:
        super().__init__(backbone, length=length, seed=seed)
        self.register_buffer("mask", torch.ones(0))

    def prefix(self) -> Tensor:
        return self.prompt_embeddings * self.mask if len(self.mask) else self.prompt_embeddings


@rivals.register("xprompt")
class XPrompt(TwoPhaseRival):
    """Trains the "xprompt" tuning, and prunes its least important tokens, and then pieces.

    Importance is the mean over rows of |d loss / d mask|. The trainer then trains what is left,
    from the weights that it had before the pruning, on a fresh schedule.

    Args:
        token_share: The share of the prompt's tokens that is pruned.
        piece_share: The share of the other tokens' pieces that is pruned.
        pieces: How many each token is cut into.
        rows: The training rows of each task that importance is measured on.
        steps: Before the pruning. None is as many as the trainer's.

    Example:
        >>> corpus = read_corpus("books.tsv")
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", corpus, tuning="xprompt")
        >>> stages = [XPrompt(token_share=0.25, rows=4), ClosedFormHead()]
        >>> Trainer(model, corpus, TrainingArguments(steps=2), stages=stages).train()
        >>> int(model.tuning.prefix().any(1).sum()) <= 15
        True
    """

    name = "xprompt"
    options = ("token_share", "piece_share", "pieces", "rows", "steps")

    def __init__(
        self,
        token_share: float = 0.3,
        piece_share: float = 0.3,
        *,
        pieces: int = 16,
        rows: int = 32,
        steps: int | None = None,
    ) -> None:
        super().__init__(steps)
        for name, share in (("token_share", token_share), ("piece_share", piece_share)):
            require(0 <= share < 1, f"{name} must be from 0 to below 1, got {share}.")
        require(min(pieces, rows) >= 1, f"Need pieces and rows >= 1, got {pieces} and {rows}.")
        self.token_share = token_share
        self.piece_share = piece_share
        self.pieces = pieces
        self.rows = rows

    def setup(self, context: StageContext) -> None:
        width = self._tuning(context, PrunedPrompt).prompt_embeddings.shape[1]
        require(self.pieces <= width, f"pieces must be at most {width}, got {self.pieces}.")

    def before_tuning(self, context: StageContext) -> Records:
        tuning = self._tuning(context, PrunedPrompt)
        unpruned = copy.deepcopy(context.model)
        record = self._train(context, "before_pruning", unpruned, [head_stage(context.stages)])
        context.model.load_trained_weights(unpruned.trained_weights())
        length, width = tuning.prompt_embeddings.shape
        piece_of = torch.arange(width) * self.pieces // width
        kept = torch.ones(length, self.pieces)

        def by_piece(slopes: Tensor) -> Tensor:
            return torch.zeros_like(kept).index_add(1, piece_of, slopes)

        tokens = self._importance(context, lambda slopes: slopes.sum(1))
        kept[_least_important(tokens, self.token_share, length)] = 0
        tuning.mask = kept[:, piece_of].to(context.model.device)
        pieces = self._importance(context, by_piece).masked_fill(kept == 0, torch.inf).flatten()
        kept.view(-1)[_least_important(pieces, self.piece_share, int(kept.sum()))] = 0
        tuning.mask = kept[:, piece_of].to(context.model.device)
        record |= {"kept_tokens": int(kept.any(1).sum()), "kept_share": float(kept.mean())}
        return dict.fromkeys(context.corpora, record)

    @torch.enable_grad()
    def _importance(self, context: StageContext, gather: Callable[[Tensor], Tensor]) -> Tensor:
        """`gather` adds up the slopes of the entries that share a mask variable."""
        prompt = self._tuning(context, PrunedPrompt).prompt_embeddings
        sizes = []
        for task, corpus in context.corpora.items():
            predictor = Predictor.of(context.model, task)
            for row in fixed_sample(corpus.train, self.rows):
                batch = predictor.task.encode([row])
                loss = predictor.task.losses(predictor(batch).logits, batch).sum()
                (gradient,) = torch.autograd.grad(loss, prompt)
                sizes.append(row.weight * gather((gradient * prompt.detach()).cpu()).abs())
        # Every process must prune alike, whatever its rounding.
        return ProcessGroup().broadcast(torch.stack(sizes).mean(0))


def _least_important(importance: Tensor, share: float, total: int) -> Tensor:
    """Returns the indices of that share of `total` entries. At least one entry is spared."""
    count = min(round(share * total), total - 1)
    return importance.argsort(stable=True)[:count]
