"""PyTorch's recurrent layers, and graphs with the same weights."""

import torch

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from networks import graph_of


def seeded(kind, *sizes, seed=0, **options):
    torch.manual_seed(seed)
    return kind(*sizes, **options).double().requires_grad_(False)


def cell_of(module, layer=0, reverse=False):
    suffix = f"l{layer}{'_reverse' * reverse}"
    tensors = (
        getattr(module, f"{name}_{suffix}", None) for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    return cells.Cell(suffix, *(None if tensor is None else tensor.numpy() for tensor in tensors), reverse)


def twin(module, start=None):
    """A batch-first GRU, LSTM or RNN as a graph. `start` is a learned state for every GRU layer."""
    x = y = g.Input((), module.input_size)
    build = {
        "GRU": lambda y, cell: cells.gru(y, cell, None if start is None else layers.constant(start)),
        "LSTM": lambda y, cell: cells.lstm(y, cell)[0],
        "RNN_TANH": cells.rnn,
        "RNN_RELU": lambda y, cell: cells.rnn(y, cell, activation=lambda v: layers.activation(v, "relu")),
    }[module.mode]
    for layer in range(module.num_layers):
        directions = (False, True)[: 1 + module.bidirectional]
        y = layers.concat([build(y, cell_of(module, layer, reverse)) for reverse in directions])
    return graph_of([x], [y])


def forward(module, x, state=None, lengths=None):
    """The module's outputs and state as arrays. Lengths are at least 1."""
    steps, x = x.shape[1], torch.as_tensor(x).double()
    if state is not None:
        state = tuple(map(torch.as_tensor, state)) if isinstance(state, tuple) else torch.as_tensor(state)
    if lengths is None:
        y, state = module(x, state)
    else:
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        y, state = module(packed, state)
        y, _ = torch.nn.utils.rnn.pad_packed_sequence(y, batch_first=True, total_length=steps)
    return y.numpy(), tuple(part.numpy() for part in state) if isinstance(state, tuple) else state.numpy()
