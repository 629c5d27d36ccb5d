"""Which of libraries' functions only compute a value, and which leave their arguments alone."""

from __future__ import annotations

import argparse
import collections
import copy
import dataclasses
import functools
import os.path
import pathlib
import re
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from edge_gru_export.readers.pytorch.from_source_file.unknown import Unknown

# These only keep their arguments, which may therefore be unknown, or functions.
_HOLDERS: tuple[Any, ...] = (
    *(dict, collections.OrderedDict, types.SimpleNamespace, argparse.Namespace, argparse.ArgumentParser),
    *(functools.partial, functools.wraps, dataclasses.dataclass, dataclasses.field, collections.namedtuple),
)
_FUNCTIONS: tuple[Any, ...] = (
    *(abs, all, any, bool, enumerate, float, frozenset, hasattr, int, isinstance, len, list, max),
    *(min, pow, range, reversed, round, set, sorted, str, sum, tuple, vars, zip, chr, ord, divmod),
    *(
        pathlib.Path,
        os.path.join,
        os.path.dirname,
        os.path.abspath,
        dataclasses.asdict,
        copy.copy,
        copy.deepcopy,
    ),
    *(np.array, np.asarray, np.arange, np.linspace, np.zeros, np.ones, np.float32, np.sqrt, np.log, np.prod),
    *(torch.tensor, torch.Tensor, torch.FloatTensor, torch.as_tensor, torch.from_numpy, torch.arange),
    *(torch.zeros, torch.ones, torch.eye, torch.linspace, torch.device),
)
_VALUES = (str, int, float, tuple, list, dict, set, frozenset)
_ARRAY_METHODS = ("to", "cuda", "cpu", "float", "astype", "view", "reshape", "unsqueeze", "tolist")
_PARSER_METHODS = ("add_argument", "add_argument_group", "add_mutually_exclusive_group", "set_defaults")
HAS_ACCELERATOR = "has_accelerator"  # the name in --model-args for what these functions gave in training
ACCELERATOR_TESTS = (torch.cuda.is_available, torch.backends.mps.is_available, torch.cuda.device_count)
ACCELERATOR_WORDS = {test.__name__ for test in ACCELERATOR_TESTS}
WRAPPERS = (torch.jit.script, torch.compile, nn.DataParallel, nn.parallel.DistributedDataParallel)
KEEPS_MODULE = ("to", "cuda", "cpu", "float", "double", "half", "train", "eval", "requires_grad_")
TRAINS = ("fit", "validate", "test", "predict", "tune", "lr_find")
SAVES = re.compile(r"save\w*|dump|state_dict")
# By name, as their packages need not be installed: these show, save, train or copy a module.
READS_MODULES = re.compile(
    r"p?print|display|str|repr|format|type|id|isinstance|hasattr|len|list|tuple|enumerate|zip|next|iter|sum|write"
    r"|log\w*|debug|info|warning|(save|dump|load|export|plot|draw)\w*|\w*summary\w*|summarize|watch|add_graph|trace"
    r"|profile|get_model_complexity_info|make_dot|quantize_dynamic|(auto_)?fit|validate|test|predict|lr_find|tune"
    r"|prepare|unwrap_model|append|add|freeze|unfreeze|AveragedModel|update_parameters|update_bn|\w*Explainer"
    r"|min|max|sorted|dir|DataFrame|early_?stop\w*|LRFinder|create_supervised_\w+|count_\w+|FlopCountAnalysis"
    r"|\w*(weight|spectral)_norm|\w+_(un)?structured|remove"  # these show in the checkpoint's keys
)
_KNOWN_PACKAGES = sys.stdlib_module_names | set(
    """torch torchvision torchaudio torchtext torchmetrics lightning pytorch_lightning ignite accelerate
    transformers skorch optuna torch_lr_finder shap torchinfo torchsummary torchsummaryX torchviz thop ptflops
    fvcore numpy pandas scipy sklearn einops librosa soundfile cv2 PIL nltk h5py yaml safetensors joblib dill
    onnx matplotlib seaborn plotly tqdm wandb mlflow tensorboardX loguru rich IPython comet_ml neptune
    clearml dvclive streamlit gradio tabulate""".split()  # noqa: SIM905
)
# What these give may be of any package's class.
_GIVES_ANYTHING = re.compile(r"load\w*|import_module|__import__|next|iter|getattr|(deep)?copy|partial")
_HOLDS_LAYERS = (nn.GRU, nn.Linear, nn.BatchNorm1d, nn.Sequential, nn.ModuleDict, torch.Tensor, *_VALUES)
KEEPS_FUNCTION = re.compile(
    r"no_grad|inference_mode|autocast|custom_fwd|typecheck|jit|cache|register|overrides?"
)


def is_one_of(function: object, functions: Iterable[Any]) -> bool:
    return any(function is other for other in functions)


def is_known(package: str) -> bool:
    return package.partition(".")[0] in _KNOWN_PACKAGES


def is_familiar(value: object) -> bool:
    """Whether a function or an object is a well-known package's, so that names tell what it does."""
    if isinstance(value, Unknown):
        return value._is_familiar or (bool(value._choices) and all(map(is_familiar, value._choices)))
    package = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    return is_known(str(package or type(value).__module__))


def gives_familiar(name: str) -> bool:
    """Whether a well-known package's function of this name gives an object of such a package."""
    return not _GIVES_ANYTHING.fullmatch(name)


def is_usual_method(name: str) -> bool:
    """Of PyTorch's layers, or of what modules hold beside them."""
    return any(hasattr(kind, name) for kind in _HOLDS_LAYERS)


def is_constant(function: Any, values: Iterable[Any]) -> bool:
    """Whether this call only computes a value, or changes the list, dict or parser that it belongs to."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if is_one_of(function, _HOLDERS) or (
        isinstance(owner, argparse._ActionsContainer) and name in _PARSER_METHODS
    ):
        return True
    if isinstance(owner, list | dict) and name in ("append", "get", "setdefault"):
        return True
    return not any(isinstance(value, Unknown | types.FunctionType) for value in values) and (
        is_one_of(function, _FUNCTIONS)
        or getattr(function, "__module__", None) == "math"
        or (isinstance(owner, _VALUES) and isinstance(function, types.BuiltinMethodType))
        or (isinstance(owner, np.ndarray | torch.Tensor) and name in _ARRAY_METHODS)
    )


def default_of(option: argparse.Action) -> Any:
    """Without parsing, which would exit on a required option and call each option's `type`."""
    value = Unknown(choices=option.choices or ()) if option.required else option.default
    if isinstance(value, str) and not is_one_of(option.type, (None, str)):
        return option.type(value) if is_one_of(option.type, (int, float)) else Unknown()  # type: ignore[misc, operator]
    return value
