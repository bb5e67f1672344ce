"""The types of the native module."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class Error(RuntimeError): ...

class Model:
    def __init__(
        self, folder: str | os.PathLike[str], device: str = "auto", threads: int = 0
    ) -> None: ...
    def logits(
        self, ids: Sequence[int] | NDArray[np.integer], prefill: int | None = None
    ) -> NDArray[np.float32]: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def context(self) -> int: ...
    @property
    def device(self) -> str: ...
