"""One call of a Keras layer, which keeps count of the settings that were honoured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import Array
from edge_gru_export.readers.keras.config import USE_LENGTHS, Layer
from edge_gru_kernels.errors import EdgeGruError

# These act in training only, choose between equal implementations, or repeat what the weights show.
_HARMLESS = frozenset(
    """name trainable dtype autocast seed dropout recurrent_dropout unroll implementation use_cudnn
    unit_forget_bias stateful momentum synchronized renorm renorm_clipping renorm_momentum rate
    noise_shape stddev l1 l2 batch_input_shape batch_shape input_length input_dim output_dim units
    mask mask_zero filters use_bias build_input_shape""".split()  # noqa: SIM905
)
_HARMLESS_ENDINGS = ("_initializer", "_regularizer", "_constraint")
_HARMLESS_WHEN_OFF = frozenset(["time_major", "sparse", "ragged", "optional", "training", "lora_rank"])

# (batch, time), with 0 on the steps to skip; or the layer past which the mask is not known.
Mask = s.Symbolic | Layer | None


@dataclass
class Use:
    layer: Layer
    args: list[Any]
    kwargs: dict[str, Any]
    incoming: Mask
    apply: Callable[[Layer, list[Any]], Any]  # calls another layer
    honoured: set[str] = field(default_factory=set)

    @property
    def x(self) -> s.Symbolic:
        x = self.args[0]
        if not isinstance(x, s.Symbolic):
            raise self.layer.refuse("does not get the one tensor that it takes")
        return x

    @property
    def mask(self) -> s.Symbolic | None:
        if isinstance(self.incoming, Layer):
            raise self.incoming.refuse("gets a mask, and edge-gru cannot follow it further", USE_LENGTHS)
        return self.incoming

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def weights(self) -> list[Array]:
        return [layers.floats(weight) for weight in self.layer.weights]

    def get(self, key: str, default: Any = None) -> Any:
        """A setting of the layer or a keyword of this call, which then counts as honoured."""
        self.honoured.add(key)
        value = self.kwargs.get(key, self.layer.config.get(key))
        return default if value is None else value

    def choice(self, key: str, choices: Sequence[Any]) -> Any:
        """The first is the default."""
        if (value := self.get(key, choices[0])) not in choices:
            raise self._cannot_honour(key, value)
        return value

    def single(self, key: str, default: int | None = None) -> int:
        """A number that Keras may have stored in a list of one."""
        value = self.get(key, default)
        if isinstance(value, list) and len(value) != 1:
            raise self.layer.refuse(f"has {key}={value}, and edge-gru takes only one")
        return int(value[0] if isinstance(value, list) else value)

    def of(self, layer: Layer) -> Use:
        """The same call, as it reaches a layer that this one wraps."""
        return Use(layer, self.args, {}, self.incoming, self.apply)

    def check_settings(self) -> None:
        for key, value in {**self.layer.config, **self.kwargs}.items():
            harmless = key in _HARMLESS or key.endswith(_HARMLESS_ENDINGS)
            is_off = value is None or (key in _HARMLESS_WHEN_OFF and not value)
            if not (key in self.honoured or harmless or is_off):
                raise self._cannot_honour(key, value)

    def _cannot_honour(self, key: str, value: Any) -> EdgeGruError:
        return self.layer.refuse(f"has {key}={value!r:.60}, which edge-gru cannot honour")
