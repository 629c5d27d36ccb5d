"""Exports random modules by every route, and compares each result with PyTorch.

For a long run: python tests/support/export_routes.py FIRST_SEED COUNT
"""

import importlib.util
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import edge_gru
from random_modules import LAYOUTS, RandomModule

LEAST_DB = 25  # a misreading gives under 15, and the export's floor is 40
MOST_REFUSED = 0.1
SAMPLE = (24, 26)
# Batch, steps and level. Where the first two are equal, no shape shows that they were swapped.
TRIALS = ((1, 41, 1.0), (3, 70, 0.1), (27, 27, 2.5), (2, 26, 1.0))
# These are given less than the forward pass, so they may well refuse.
UNINFORMED = ("bare", "pickled", "expected", "pickled, expected", "onnx, unrolled")


class Outcome(NamedTuple):
    seed: int
    route: str
    kind: str  # right, refused or wrong
    detail: str = ""


class Case:
    def __init__(self, seed, folder):
        self.seed, self.folder, self.recipe = seed, folder, RandomModule(seed)
        torch.manual_seed(seed)
        self.net = self._built()
        self.sample, self.example = self.recipe.inputs(*SAMPLE), self.recipe.inputs(2, SAMPLE[1])
        self.trials = [self.recipe.inputs(*trial) for trial in TRIALS]
        self.expected = self._outputs(self.sample)

    def _built(self):
        name = f"train_{self.seed}"
        self.script = self.folder / f"{name}.py"
        self.script.write_text(self.recipe.script)
        spec = importlib.util.spec_from_file_location(name, self.script)
        sys.modules[name] = importlib.util.module_from_spec(spec)  # where pickle looks for the class
        spec.loader.exec_module(sys.modules[name])
        net = sys.modules[name].Net().eval().requires_grad_(False)
        for layer in net.modules():  # fresh norms do nothing, and fresh layers forget their input
            if isinstance(layer, nn.BatchNorm1d | nn.LayerNorm | nn.GroupNorm):
                for key, tensor in layer.state_dict().items():
                    if tensor.is_floating_point():
                        tensor.uniform_(*((0.4, 1.6) if key in ("weight", "running_var") else (-0.3, 0.3)))
        for key, weight in net.named_parameters():
            weight *= 2 if weight.ndim > 1 and "weight" in key and "_hh" not in key else 1
        return net

    def _outputs(self, arguments):
        given = self.net(*arguments)
        outputs = given if isinstance(given, tuple) else (given,)
        return [self._without_padding(each.numpy(), arguments) for each in outputs]

    def _without_padding(self, output, arguments):
        if not self.recipe.takes_lengths or "t" not in self.recipe.axes:
            return output
        real = np.arange(int(arguments[1].max())) < arguments[1].numpy()[:, None]
        real = real.T if self.recipe.axes == "tbf" else real
        return output * real.reshape(real.shape + (1,) * (output.ndim - 2))

    def routes(self):
        """Each route's name, source and options."""
        recipe, weights, pickled = self.recipe, self.folder / "net.pth", self.folder / "module.pth"
        torch.save(self.net.state_dict(), weights)
        torch.save(self.net, pickled)
        inputs = dict(zip(("x", "lengths"), self.sample, strict=False))
        with_outputs = inputs | dict(zip(("expected", "expected_1"), self.expected, strict=False))

        def data():
            return {"data": recipe.pick(None, inputs, with_outputs)}

        yield "live", self.net, data()
        yield "live, example", self.net, {"example": self.example, **data()}
        yield "script", weights, {"model": f"{self.script}:Net", **data()}
        if recipe.is_spelled:
            stated = {"layers": recipe.words, "layout": LAYOUTS[recipe.input_axes]}
            yield "layers", weights, stated | data()
            yield "pickled, layers", pickled, stated | data()
        if recipe.branches:  # which neither weights nor a trace show
            return
        yield "expected", weights, {"data": with_outputs}
        yield "pickled, expected", pickled, {"data": with_outputs}
        if recipe.has_head or len(recipe.words) == recipe.is_spelled:  # else the export is the layer alone
            yield "bare", weights, {}
            yield "pickled", pickled, {}
        if "GRUCell" in recipe.script:
            yield "onnx, unrolled", self._onnx(dynamo=False), data()
            return
        yield "onnx, frozen", self._onnx(dynamo=False), data()
        sizes = {"x": {recipe.input_axes.index(axis): axis for axis in "bt"}}
        sizes |= {"lengths": {0: "b"}} if recipe.takes_lengths else {}
        yield "onnx, open", self._onnx(dynamo=False, dynamic_axes=sizes), data()
        if self.seed % 40 == 39 and not recipe.takes_lengths:  # it takes seconds, and cannot pack
            yield "onnx, dynamo", self._onnx(dynamo=True, verbose=False), data()

    def _onnx(self, **options):
        path, names = self.folder / "net.onnx", ["x", "lengths"][: len(self.example)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                torch.onnx.export(self.net, self.example, path, input_names=names, **options)
            except RuntimeError:  # PyTorch's own exporter fails on a few modules that pack
                return None
        return path

    def outcomes(self):
        for route, source, options in self.routes():
            if source is None:
                continue
            try:
                kind, detail = self._judge(edge_gru.export(source, **options))
            except edge_gru.EdgeGruError as error:
                kind, detail = "refused", str(error)
            if (data := options.get("data")) is not None:
                detail += f" (with {', '.join(data)})"
            yield Outcome(self.seed, route, kind, detail)

    def _judge(self, model):
        """A model may refuse some sizes, and must be right on all that it takes."""
        verdict = "right", ""
        for trial, arguments in zip(TRIALS, self.trials, strict=True):
            try:
                given = model.run(*arguments) if len(model.inputs) == 1 else model.run(arguments)
            except edge_gru.EdgeGruError as error:
                verdict = "refused", f"{trial}: {error}"
                continue
            given, wanted = given if isinstance(given, tuple) else (given,), self._outputs(arguments)
            if [each.shape for each in given] != [each.shape for each in wanted]:
                return "wrong", f"{trial}: shapes {[each.shape for each in (*given, *wanted)]}"
            for got, want, usual in zip(given, wanted, self.expected, strict=True):
                share = np.mean((got - want) ** 2) / max(usual.var(), want.var())
                if not share <= 10 ** (-LEAST_DB / 10):
                    return "wrong", f"{trial}: {-10 * np.log10(share):.1f} dB"
        return verdict


def outcomes(seed):
    with tempfile.TemporaryDirectory() as folder:
        return list(Case(seed, Path(folder)).outcomes())


def check(found):
    wrong = [each for each in found if each.kind == "wrong"]
    assert not wrong, wrong
    informed = [each for each in found if each.route not in UNINFORMED]
    refused = [each for each in informed if each.kind == "refused"]
    assert len(refused) <= MOST_REFUSED * len(informed), refused


def main(first, count):
    found = []
    for seed in range(first, first + count):
        print(f"seed {seed}", end="\r", flush=True)
        for each in outcomes(seed):
            found.append(each)
            if each.kind == "wrong" or (each.kind == "refused" and each.route not in UNINFORMED):
                print(f"{seed} {each.route}: {each.kind}: {' '.join(each.detail.split())}", flush=True)
    for (route, kind), number in sorted(Counter((each.route, each.kind) for each in found).items()):
        print(f"{route}: {number} {kind}")
    check(found)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
