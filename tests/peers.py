"""dcor and hyppo as plain Python, since numba would take minutes to compile them."""

from unittest import mock

# guvectorize ignores the switch. It serves only dcor's row-wise functions, which no test calls.
with mock.patch("numba.core.config.DISABLE_JIT", True), mock.patch("numba.guvectorize"):
    import dcor
    import hyppo.independence

__all__ = ["dcor", "hyppo"]
