"""The ways in which the mock member of `scene.py` misbehaves. Importing a lie adds it to `LIES`."""

from tests.promises.lies import flooding, forging, nonsense, supplying
from tests.promises.lies.lie import LIES

__all__ = ["LIES", "flooding", "forging", "nonsense", "supplying"]
