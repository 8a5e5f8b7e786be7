"""Differentiable first-order logic for PyTorch: rules as a loss, a reasoning layer and an audit."""

from . import exact, kb, learn, logic, reasoner, search
from .exact import *  # noqa: F403
from .logic import *  # noqa: F403
from .reasoner import *  # noqa: F403
from .search import *  # noqa: F403

__all__ = ["kb", "learn"]
__all__ += logic.__all__
__all__ += exact.__all__
__all__ += reasoner.__all__
__all__ += search.__all__
