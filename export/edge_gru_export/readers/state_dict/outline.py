"""What a file shows of its forward pass: the order in which its layers fit, and what is missing."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.parts import Part
from edge_gru_export.readers.state_dict.weights import Child
from edge_gru_export.source import Layout
from edge_gru_export.steps.language import Step, plain
from edge_gru_export.steps.vocabulary import RECURRENT, operation

Block = tuple[Part, ...]  # layers whose order is known: one alone, or the members of a pickled Sequential

_IDLE_NAME = re.compile(r"drop|loss|criterion|metric|identity|^do\d*$", re.IGNORECASE)


@dataclass(frozen=True)
class Outline:
    parts: Sequence[Part]
    children: Mapping[str, Child]
    scope: str = ""  # the submodule that --only chose
    ordered: bool = True  # whether the file keeps the order in which the layers were defined

    def of_kind(self, *kinds: str) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @cached_property
    def blocks(self) -> list[Block]:
        layers = [part for part in self.parts if part.kind not in ("tensor", "identity")]
        runs = itertools.groupby(layers, lambda part: self._sequential(part.name))
        blocks = [tuple(run) for _, run in runs]
        # A Sequential's order tells nothing of a step that stands at a module of the user's own.
        pieces = (itertools.groupby(block, lambda part: part.kind == "unknown") for block in blocks)
        return [tuple(run) for piece in pieces for unknown, run in piece if not unknown]

    @cached_property
    def hints(self) -> list[Step]:
        """Operations that the model has, though the file does not say where they run."""
        if self.is_pickled:
            return [part.step() for block in self.blocks if not _has_weights(block) for part in block]
        layers = {part.name for part in self.parts}
        kinds = [operation(name.rpartition(".")[2]) for name in self.children if name not in layers]
        return [plain(kind) for kind in dict.fromkeys(kinds) if kind and kind != "identity"]

    @cached_property
    def orders(self) -> list[list[Block]]:
        """The orders in which each layer's width fits the next: the file's own, and one found by fitting."""
        blocks = [block for block in self.blocks if _has_weights(block)]
        orders = (
            [blocks] if self.ordered and all(itertools.starmap(_fits, itertools.pairwise(blocks))) else []
        )
        fitted = _fitted(blocks)
        return [*orders, fitted] if fitted and fitted not in orders else orders

    @cached_property
    def is_one_stack(self) -> bool:
        """Whether the recurrent layers are one, or are numbered as a stack is and lead to one head."""
        recurrent = self.of_kind(*RECURRENT)
        stems = {re.sub(r"[._]?\d+", "", part.name) for part in recurrent}
        return len(recurrent) == 1 or (len(stems) == 1 and bool(self.orders) and bool(self.of_kind("linear")))

    @cached_property
    def has_head(self) -> bool:
        """Whether the file shows anything but an embedding and recurrent layers that it describes in full."""
        layers = {part.name for part in self.parts}
        weightless = (
            name
            for name, child in self.children.items()
            if name and not child.origin and name not in layers and ".parametrizations" not in f".{name}"
        )
        return (
            bool(self._own_sequentials)
            or any(self.is_leaf(name) and not _IDLE_NAME.search(name) for name in weightless)
            or any(
                part.kind not in ("gru", "lstm", "embedding", "identity") or part.guessed or part.doubt
                for part in self.parts
                if not (part.kind == "rnn" and part.shown)
            )
        )

    @cached_property
    def recorded_layout(self) -> Layout | None:
        """A pickled module shows `batch_first`. That is the input's layout unless a convolution is first."""
        child = self.children.get(self.of_kind(*RECURRENT)[0].name) or self.children.get("", Child())
        shown = child.attributes.get("batch_first")
        if self.of_kind("conv") or not isinstance(shown, bool):
            return None
        return "batch-first" if shown else "time-first"

    @cached_property
    def may_swap_axes(self) -> bool:
        """Whether a forward() of the user's own runs before the layer that has `recorded_layout`."""
        first = self.of_kind(*RECURRENT)[0].name
        return any(
            child.is_custom and name != first and (not name or keys.is_within(first, name))
            for name, child in self.children.items()
        )

    @cached_property
    def _own_sequentials(self) -> list[str]:
        """Modules of the user's own classes whose members are numbered."""
        parents = (name.rpartition(".")[0] for name in self.children if name.rpartition(".")[2] == "0")
        return [
            name or self.children[name].origin
            for name in parents
            if self.children.get(name, Child()).is_custom
        ]

    def is_leaf(self, name: str) -> bool:
        return name not in self._parents

    @cached_property
    def is_pickled(self) -> bool:
        return any(child.origin for child in self.children.values())

    @cached_property
    def _parents(self) -> set[str]:
        inner = [*(part.name for part in self.parts), *self.children]
        return {name.rpartition(".")[0] for name in inner if not name.endswith(".parametrizations")}

    def missing(self) -> str | None:
        """How the file shows that its layers alone are not the forward pass. Continues "FILE ..."."""
        for shown, names, unknown in self._signs():
            if names:
                return f"has {shown} ({keys.listed(names)}), and does not record {unknown}"
        return None

    def _signs(self) -> Iterator[tuple[str, list[str], str]]:
        order = self.orders[0]
        flat = [part for block in order for part in block]
        custom = [part.name for part in flat if part.doubt and self.is_pickled]
        yield (
            "layers of classes that are not PyTorch's",
            custom + self._own_sequentials,
            "what their forward() does",
        )
        loose = [part.name for part in self.of_kind("tensor")]
        yield "tensors that belong to no layer", loose, "whether or how forward() reads them"
        convolutions = [part.name for part in flat if part.kind == "conv" and not part.shown]
        yield "a convolution", convolutions, "its padding, its stride or what follows it"
        for before, after in itertools.pairwise(block for block in order if _mixing(block)):
            first, second = _mixing(before)[-1], _mixing(after)[0]
            if first.kind in ("linear", "conv") and not _ends_in_function(before):
                pair = "Linear layers" if first.kind == second.kind == "linear" else "layers"
                yield f"two {pair} in a row", [first.name, second.name], "what runs between them"
        yield "a gap in a Sequential", self._gaps(), "what runs there"
        unplaced = [step.name for step in self.hints if step.name]
        yield "layers without weights", unplaced, "where they run"
        last = [part for part in flat if part.kind in RECURRENT][-1]
        if last.is_bidirectional and last is not flat[-1]:
            yield "a head on a bidirectional layer", [last.name], "how it reads the two directions"
        misfits = [b[0].name for a, b in itertools.pairwise(order) if not _fits(a, b, exactly=True)]
        yield "a layer of another width than the one before it", misfits, "what that reads"

    def _sequential(self, name: str) -> str:
        """The outermost pickled Sequential that a layer is a step of; otherwise the layer itself."""
        while (
            name != self.scope
            and self.children.get(parent := name.rpartition(".")[0], Child()).torch_class == "Sequential"
        ):
            name = parent
        return name

    def _gaps(self) -> list[str]:
        if self.is_pickled:
            return [part.name for part in self.of_kind("unknown") if self._sequential(part.name) != part.name]
        held: dict[str, set[int]] = {}
        for part in self.parts:
            levels = part.name.split(".")
            for depth, level in enumerate(levels):
                if level.isdecimal() and keys.is_within(parent := ".".join(levels[:depth]), self.scope):
                    held.setdefault(parent, set()).add(int(level))
        gaps = []
        for parent, indices in held.items():
            first_free = next(index for index in itertools.count() if index not in indices)
            name = keys.joined(parent, str(first_free))
            if first_free < max(indices) or name in self.children:
                gaps.append(name)
        return gaps


def _has_weights(block: Block) -> bool:
    return any(part.tensors for part in block)


def _mixing(block: Block) -> list[Part]:
    return [part for part in block if part.kind in ("linear", "conv", *RECURRENT)]


def _ends_in_function(block: Block) -> bool:
    """Whether a Sequential shows what follows its last matrix."""
    return any(not part.tensors for part in block[block.index(_mixing(block)[-1]) :])


def _fits(before: Block, after: Block, exactly: bool = False) -> bool:
    given = next((part for part in reversed(before) if part.outputs), None)
    taken = next((part for part in after if part.outputs), None)
    if given is None or taken is None:
        return True
    if not taken.inputs or not given.outputs:
        return False  # an embedding comes first or not at all
    if exactly or given.kind not in RECURRENT or taken.kind in RECURRENT:
        return given.outputs == taken.inputs
    # A head may read several steps side by side, or the sum of the two directions.
    return taken.inputs % (given.outputs // (1 + given.is_bidirectional)) == 0


def _fitted(blocks: list[Block]) -> list[Block]:
    """Grows a chain outwards from a recurrent layer. Empty if some layer finds no place."""
    order = [next(block for block in blocks if any(part.kind in RECURRENT for part in block))]
    rest = [block for block in blocks if block is not order[0]]
    # A layer that keeps its width must go in while that width lasts, and a stack stays together.
    rest.sort(key=lambda block: (block[0].kind not in RECURRENT, block[0].inputs != block[-1].outputs))
    while rest:
        after = [block for block in rest if _fits(order[-1], block, exactly=True)]
        before = [block for block in reversed(rest) if _fits(block, order[0])]
        loosely = [block for block in rest if _fits(order[-1], block)]
        if not (after or before or loosely):
            return []
        chosen = (after or before or loosely)[0]
        order.insert(0 if before and not after else len(order), chosen)
        rest.remove(chosen)
    return order
