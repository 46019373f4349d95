"""The step and the loop that both trainers share. Nothing here is public."""

from arpo.optim._loop import Loop as Loop
from arpo.optim._optimizer import PRECISIONS as PRECISIONS
from arpo.optim._optimizer import Optimizer as Optimizer
from arpo.optim._processes import ProcessGroup as ProcessGroup
from arpo.optim._schedules import cosine_decay as cosine_decay
from arpo.optim._schedules import linear_decay as linear_decay
