"""Tells a user's class or function from Keras's own in an `.h5` file, which gives only its bare name."""

from __future__ import annotations

import re
from collections.abc import Collection

_CELLS = r"(CuDNN)?(GRU|LSTM|SimpleRNN)(Cell)?"
_CONVOLUTIONS = r"(Depthwise|Separable)?Conv\dD(Transpose)?"
_NORMS = r"(Batch|Layer|Group)Normalization"
# Keras's own too, with the settings of several of the others. They are refused by their own names.
_NOT_RUN = r"\w*Attention|EinsumDense|ConvLSTM\dD|LocallyConnected\dD"
# The settings that every release saves for these classes. A * stands for a tensor's three.
_ALWAYS_SAVED = {
    r"(?!InputLayer|SpatialDropout|Sequential|Functional|Model).*": "name trainable",
    rf"Dense|Conv\dD(Transpose)?|{_CELLS}": "kernel* bias*",
    _CELLS: "units recurrent*",
    rf"Dense|(?!CuDNN){_CELLS}|{_CONVOLUTIONS}": "activation use_bias",
    r"RNN|(CuDNN)?(GRU|LSTM|SimpleRNN)": "return_sequences go_backwards stateful",
    _CONVOLUTIONS: "kernel_size strides padding",
    r"(Depthwise|Separable)Conv\dD": "depthwise* depth_multiplier",
    _NORMS: "gamma* beta* epsilon center scale",
    r"(Batch|Layer|Group|RMS|Unit|)Normalization|Softmax|Concatenate": "axis",
    r"(Max|Average)Pooling\dD": "pool_size strides padding",
    r"Global\w+Pooling\dD|Flatten": "data_format",
    r"\w*Dropout": "rate",
    r"ZeroPadding\dD": "padding",
    r"Cropping\dD": "cropping",
    r"UpSampling\dD": "size",
    "Dense": "units",
    "Embedding": "embeddings* input_dim output_dim mask_zero",
    "BatchNormalization": "momentum moving_mean_initializer",
    "Bidirectional": "merge_mode",
    "Activation": "activation",
    "PReLU": "alpha* shared_axes",
    "ReLU": "max_value",
    "ELU": "alpha",
    "LeakyReLU": "alpha|negative_slope",
    "Masking": "mask_value",
    "Rescaling": "scale offset",
    "Dot": "axes normalize",
    "GaussianNoise": "stddev",
    "ActivityRegularization": "l1 l2",
}
# Settings that change nothing in the classes that save them. Any other class that does is the user's.
_SAVED_ONLY_BY = {
    r"units": rf"Dense|{_CELLS}",
    r"filters|(depthwise|pointwise)_\w+": _CONVOLUTIONS,
    r"use_bias|(kernel|bias)_\w+": rf"Dense|{_CELLS}|{_CONVOLUTIONS}",
    r"(recurrent_)?dropout|recurrent_\w+|implementation|unit_forget_bias": _CELLS,
    r"(gamma|beta)_\w+": _NORMS,
    r"momentum|moving_\w+|renorm\w*": "BatchNormalization",
    r"embeddings_\w+|output_dim|mask_zero": "Embedding",
    r"alpha_\w+": "PReLU",
    r"rate|noise_shape": r"\w*Dropout(\dD)?",
    r"stddev": "GaussianNoise",
    r"l1|l2": "ActivityRegularization",
    r"(?!(kernel|bias|recurrent|\w+wise|gamma|beta|moving_\w+|embeddings|alpha)_)\w+_initializer": "",
}
# The release that brought each class, function or setting.
_ADDED = {
    "data_format": (2, 2, 4),
    "exponential": (2, 2, 3),
    "swish": (2, 3),
    "gelu": (2, 4),
    **dict.fromkeys(("leaky_relu", "log_softmax", "relu6", "silu"), (2, 6)),
    **dict.fromkeys(("GroupNormalization", "mish"), (2, 11)),
    "UnitNormalization": (2, 9),
    "Identity": (2, 12),
    **dict.fromkeys(("hard_swish", "hard_silu", "log_sigmoid"), (3,)),
    **dict.fromkeys(("hard_tanh", "celu"), (3, 7)),
    "RMSNormalization": (3, 9),
}
# Theano's tensors had only numbers.
_TENSOR_NAME = re.compile(r"kernel|bias|gamma|beta|mean|variance|count|embeddings|alpha|scale|param_\d")


def exists(name: str, version: tuple[int, ...]) -> bool:
    """False if the release is older than Keras's own thing of that name."""
    return version >= _ADDED.get(name, ())


def is_saved_as_built_in(kind: str, settings: Collection[str], version: tuple[int, ...]) -> bool:
    """Whether the settings are those that this release saves for its own class of that name."""
    words = " ".join(keys for kinds, keys in _ALWAYS_SAVED.items() if re.fullmatch(kinds, kind))
    wanted = re.sub(r"(\w+)\*", r"\1_initializer \1_regularizer \1_constraint", words).split()
    lacks = any(exists(key, version) and set(key.split("|")).isdisjoint(settings) for key in wanted)
    foreign = [
        keys for keys, kinds in _SAVED_ONLY_BY.items() if not re.fullmatch(f"{kinds}|{_NOT_RUN}", kind)
    ]
    has_more = any(re.fullmatch(keys, key) for keys in foreign for key in settings)
    return exists(kind, version) and not lacks and not has_more


def is_built_in_tensor(name: str) -> bool:
    return bool(_TENSOR_NAME.search(name.rpartition("/")[2]))
