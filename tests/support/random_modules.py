"""Writes seeded PyTorch modules as people write them, as the text of a training script."""

import random

import torch

# Axes are b(atch), t(ime) and f(eatures).
LAYOUTS = {"btf": "batch-first", "tbf": "time-first", "bft": "batch-first"}
ACTIVATIONS = ("relu", "tanh", "gelu", "elu", "silu", "leaky_relu")
TOKENS = 23
SCRIPT = """import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {layers}

    def forward(self, {arguments}):
        {lines}


if __name__ == "__main__":
    net = Net()
    torch.save(net.state_dict(), "net.pth")
"""


class RandomModule:
    """Each step adds layers, lines of forward(), and the words that --layers has for them, if any."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.layers, self.lines, self.words = [], [], []
        self.is_spelled = True  # whether `words` are the whole forward pass
        self.branches = self.has_head = False
        self.takes_ids, self.takes_lengths = self.chance(0.25), self.chance(0.2)
        self.input_axes = self.axes = self.pick("btf", "btf", "tbf", "btf" if self.takes_ids else "bft")
        self.input_width = self.width = self.pick(1, 3, 6, 10)
        self.words += ["channels_first"] * (self.axes == "bft")
        self.front()
        self.recurrent()
        self.head()
        self.script = SCRIPT.format(
            layers="\n        ".join(self.layers),
            arguments="x, lengths" if self.takes_lengths else "x",
            lines="\n        ".join(self.lines),
        )

    def inputs(self, batch, steps, level=1.0):
        """The arguments of forward()."""
        x = level * torch.randn(batch, steps, self.input_width)
        if self.takes_ids:
            x = torch.randint(1, TOKENS, (batch, steps, 1))
        lengths = torch.randint(1, steps + 1, (batch,)) if self.takes_lengths else torch.full((batch,), steps)
        lengths[batch // 2] = steps
        x = x * (torch.arange(steps) < lengths[:, None])[..., None]
        x = x.permute(*map("btf".index, self.input_axes)).contiguous()
        x = x[..., 0] if self.takes_ids else x
        return (x, lengths) if self.takes_lengths else (x,)

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, *choices):
        return self.rng.choice(choices)

    def run(self, *lines, words=None):
        """`words` is None for what --layers cannot say."""
        self.lines += lines
        self.words += [words] if words else []
        self.is_spelled &= words is not None

    def define(self, name, layer):
        name += str(len(self.layers))
        self.layers.append(f"self.{name} = {layer}")
        return name

    def apply(self, name, layer, settings=""):
        name = self.define(name, layer)
        self.run(f"x = self.{name}(x)", words=name + settings)

    def arrange(self, axes):
        if axes != self.axes:
            self.lines.append(f"x = x.permute{tuple(map(self.axes.index, axes))}")
            self.axes = axes

    def activation(self):
        kind = self.pick(*ACTIVATIONS)
        self.run(f"x = F.{kind}(x)", words=kind)

    def linear(self, width):
        self.apply("fc", f"nn.Linear({self.width}, {width})")
        self.width = width

    def front(self):
        if self.takes_ids:
            self.width = 8
            self.apply("embedding", f"nn.Embedding({TOKENS}, 8, padding_idx={self.pick(0, None)})")
        elif self.chance(0.2):
            self.arrange("btf")
            self.layers.append(f"self.register_buffer('mean', torch.linspace(-0.5, 0.3, {self.width}))")
            self.layers.append(f"self.register_buffer('std', torch.linspace(0.5, 2, {self.width}))")
            self.run("x = (x - self.mean) / self.std", words="subtract(mean),divide(std)")
        if self.chance(0.15):
            factor = self.pick(0.5, 1.5, 3)
            self.run(f"x = x * {factor}", words=f"multiply({factor})")
        if not self.takes_lengths and self.chance(0.08):
            self.arrange("btf")
            keep, self.branches = self.pick(16, 30), True
            self.run(f"if x.size(1) > {keep}:", f"    x = x[:, {self.pick(f':{keep}', f'-{keep}:', '::2')}]")
        for _ in range(0 if self.takes_lengths else self.pick(0, 0, 0, 1, 2)):
            self.convolution()
        if self.chance(0.2):
            self.arrange(self.pick("btf", "tbf"))
            self.linear(12)
            self.activation()

    def convolution(self):
        self.arrange("bft")
        size = self.pick(3, 5)
        settings = self.pick(
            f"padding={size // 2}", "padding=2, stride=2", "padding=4, dilation=2", "padding=0"
        )
        settings += ", padding_mode='replicate'" * self.chance(0.1)
        words = settings.replace("'", "")
        self.apply("conv", f"nn.Conv1d({self.width}, 8, {size}, {settings})", f"({words})")
        self.width = 8
        if self.chance(0.4):
            self.apply("bn", "nn.BatchNorm1d(8)")
        elif self.chance(0.1):
            self.run(f"x = self.{self.define('norm', 'nn.GroupNorm(2, 8)')}(x)")
        self.activation()
        if self.chance(0.3):
            kind = self.pick("max", "avg")
            self.run(f"x = F.{kind}_pool1d(x, 2)", words=f"{kind}_pool(2)")

    def recurrent(self):
        if not self.takes_lengths and self.chance(0.08):
            self.cell_loop()
            return self.readout(None)
        final = self.stack()
        if self.chance(0.15):
            self.lines.append("skip = x")
            axes, width = self.axes, self.width
            if self.chance(0.5):
                self.apply("ln", f"nn.LayerNorm({width})")
            final = self.stack()
            if self.width == width:
                self.arrange(axes)
                self.run("x = x + skip")
        return self.readout(final)

    def stack(self):
        """Returns the code for its final states."""
        kind, hidden = self.pick("GRU", "GRU", "GRU", "GRU", "LSTM", "RNN"), self.pick(16, 16, 21)
        depth, directions = self.pick(1, 1, 2, 3), self.pick(1, 1, 2)
        self.arrange(self.pick("btf", "tbf", self.axes.replace("bft", "btf")))
        settings = f"{depth}, batch_first={self.axes == 'btf'}, bidirectional={directions == 2}"
        settings += ", bias=False" * self.chance(0.1) + ", dropout=0.2" * (depth > 1)
        stated = []
        if kind == "RNN":
            nonlinearity = self.pick("tanh", "relu")
            settings += f", nonlinearity={nonlinearity!r}"
            stated.append(f"nonlinearity={nonlinearity}")
        name = self.define(kind.lower(), f"nn.{kind}({self.width}, {hidden}, {settings})")
        count, batch, start = depth * directions, f"x.size({self.axes.index('b')})", ""
        if self.chance(0.2):
            start = f"torch.zeros({count}, {batch}, {hidden}, device=x.device)"
        elif self.chance(0.15):
            learned = self.define("h", f"nn.Parameter(0.5 * torch.randn({count}, 1, {hidden}))")
            start = f"self.{learned}.repeat(1, {batch}, 1)"
            stated.append(f"start={learned}")
        elif self.chance(0.1):
            seed = self.define("seed", f"nn.Linear({self.width}, {hidden})")
            first = f"self.{seed}(x.select({self.axes.index('t')}, 0)){self.pick('.tanh()', '', ' * 40')}"
            self.run(f"first = {first}")
            start = f"first.unsqueeze(0).repeat({count}, 1, 1)"
        if start:
            self.lines.append(f"h0 = {start}")
            start = ", (h0, torch.zeros_like(h0))" if kind == "LSTM" else ", h0"
        layout = f"batch_first={self.axes == 'btf'}"
        if self.takes_lengths:
            self.lines.append(f"x = pack_padded_sequence(x, lengths.cpu(), {layout}, enforce_sorted=False)")
        state = "(h, c)" if kind == "LSTM" else "h"
        self.run(f"x, {state} = self.{name}(x{start})", words=name + f"({','.join(stated)})" * bool(stated))
        if self.takes_lengths:
            self.lines.append(
                f"x, _ = pad_packed_sequence(x, {layout}{self.pick('', ', padding_value=-7.0')})"
            )
        self.width = hidden * directions
        return "h[-1]" if directions == 1 else "torch.cat((h[-2], h[-1]), dim=1)"

    def cell_loop(self):
        self.arrange("btf")
        name, self.width = self.define("cell", f"nn.GRUCell({self.width}, 16)"), 16
        self.run(
            "h, states = x.new_zeros(x.size(0), 16), []",
            "for t in range(x.size(1)):",
            f"    h = self.{name}(x[:, t], h)",
            "    states.append(h)",
            "x = torch.stack(states, dim=1)",
            words=name,
        )

    def readout(self, final):
        kind = self.pick("every", "every", "last", "h_n", "mean", "max", "attention", "mean+max")
        if kind == "every":
            return self.arrange("tbf" if self.input_axes == "tbf" else "btf")
        if kind == "h_n" and final:
            self.run(f"x = {final}", words="h_n")
        else:
            self.arrange("btf")
            self.pool(kind.replace("h_n", "last"))
        self.axes = "bf"
        return None

    def pool(self, kind):
        code = {"last": "x[:, -1, :]", "mean": "x.mean(dim=1)", "max": "x.max(dim=1)[0]", "scores": "scores"}
        if self.takes_lengths:
            self.lines.append("real = (torch.arange(x.size(1))[None] < lengths[:, None]).unsqueeze(-1)")
            silence = self.pick("-1e9", "-1e4", "float('-inf')")
            code = {
                "last": "x[torch.arange(x.size(0)), lengths - 1]",
                "mean": "(x * real).sum(1) / lengths[:, None]",
                "max": f"x.masked_fill(~real, {silence}).amax(1)",
                "scores": f"scores.masked_fill(~real, {silence})",
            }
        if kind == "attention":
            name = self.define("attention", f"nn.Linear({self.width}, 1)")
            self.run(
                f"scores = self.{name}(x)", f"x = (x * torch.softmax({code['scores']}, dim=1)).sum(dim=1)"
            )
        elif kind == "mean+max":
            self.run(f"x = torch.cat([{code['mean']}, {code['max']}], dim=1)", words=kind)
            self.width *= 2
        else:
            self.run(f"x = {code[kind]}", words=kind)

    def head(self):
        self.has_head = self.chance(0.9)
        if not self.has_head:
            return self.lines.append("return x")
        if self.axes == "bf" and self.chance(0.15):
            name = self.define("bn", f"nn.BatchNorm1d({self.width})")
            if self.chance(0.3):
                self.branches = True
                self.run("if x.size(0) > 1:", f"    x = self.{name}(x)")
            else:
                self.run(f"x = self.{name}(x)", words=name)
        elif self.chance(0.15):
            self.apply("norm", f"nn.LayerNorm({self.width})")
        if self.chance(0.2):
            self.activation()
        if self.chance(0.3):
            self.run(f"x = self.{self.define('dropout', 'nn.Dropout(0.3)')}(x)", words="")
        if self.chance(0.3):
            self.linear(12)
            self.activation()
        other = self.chance(0.12) and self.define("value", f"nn.Linear({self.width}, 1)")
        if other:
            self.run(f"value = self.{other}(x).squeeze(-1)")
        self.linear(self.pick(1, 2, 5))
        final = self.pick("", "", "", "sigmoid", "softmax" if self.width > 1 else "")
        final = "log_softmax" if final == "softmax" and self.chance(0.5) else final
        if final:
            self.run(f"x = torch.{final}(x{', dim=-1' * (final != 'sigmoid')})", words=final)
        elif self.chance(0.1):
            self.run("x = x * 20 + 100", words="multiply(20),add(100)")
        return self.lines.append("return x, value" if other else "return x")
