"""NumPy has no bfloat16, which is the top half of a float32."""

import numpy as np
from numpy.typing import NDArray


def from_bfloat16(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
