"""A trained model: saved, loaded, used and exported."""

from arpo.inference._model import TrainedModel, load
from arpo.inference._storage import is_saved as is_saved
from arpo.inference._storage import save_model as save_model

__all__ = ["TrainedModel", "load"]
