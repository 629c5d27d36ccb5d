"""For token models whose source counts each sequence's length from its padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels.arrays import as_inputs
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import Port
from edge_gru_kernels.runner import Runner
from edge_gru_kernels.runtime import Runtime
from edge_gru_kernels.states import State


def counted_lengths(rows: NDArray[Any], padding_id: int) -> NDArray[np.int64]:
    """A row of padding alone counts as one step, as PyTorch cannot pack an empty sequence."""
    real = (rows != padding_id).any(2)
    if (late := real[:, 1:] > real[:, :-1]).any():
        raise EdgeGruError(
            f"Sequence {late.any(1).argmax()} has the padding id {padding_id} before a real id. The model "
            "counts each length from its padding, so pad on the right only."
        )
    counts: NDArray[np.int64] = real.sum(1, np.int64)
    return np.maximum(counts, min(rows.shape[1], 1))


class CountingRunner(Runner):
    """Counts the lengths where the caller gives none."""

    def __init__(self, runtime: Runtime, ports: Sequence[Port], padding_id: int) -> None:
        super().__init__(runtime, ports)
        self._padding_id = padding_id

    def run(self, x: Any, lengths: Any, threads: int) -> Any:
        return super().run(*self._with_lengths(x, lengths), threads)

    def resume(
        self, x: Any, lengths: Any, threads: int, state: State, exact: bool = True
    ) -> tuple[Any, State]:
        return super().resume(*self._with_lengths(x, lengths), threads, state, exact)

    def _with_lengths(self, x: Any, given: Any) -> tuple[Any, Any]:
        """Hands on the input as it was converted for counting, so that it is converted once."""
        if given is not None:
            return x, given
        inputs = as_inputs(x, self._inputs)
        lengths = counted_lengths(self._inputs[0].to_rows(inputs[0]), self._padding_id)
        return inputs[0] if len(inputs) == 1 else inputs, lengths
