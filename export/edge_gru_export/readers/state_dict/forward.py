"""Settles the forward pass of a file that holds none: as given, as answered, as assumed, or not at all."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.candidates import (
    EVERY,
    Guess,
    guesses,
    is_matrix,
    likeliest,
    readouts,
    spell,
)
from edge_gru_export.readers.state_dict.chain import Builder, check_parts
from edge_gru_export.readers.state_dict.outline import Outline
from edge_gru_export.readers.state_dict.parts import Part
from edge_gru_export.readers.state_dict.steps import Step, as_code, parse, plain
from edge_gru_export.readers.state_dict.vocabulary import RECURRENT
from edge_gru_export.source import Layout, ReadOptions, Source
from edge_gru_kernels.errors import EdgeGruError

MOST_CANDIDATES = 4000
_MOST_CANDIDATE_STEPS = 100_000  # over all candidates, so that a deep model gets fewer
_LABELS = {
    EVERY: "With an output at every step",
    "last": "From the last step",
    "h_n": "From both final states",
    "flatten": "From all steps side by side",
}


class Forward:
    def __init__(self, path: Path, kind: str, parts: Sequence[Part], outline: Outline, options: ReadOptions):
        """`parts` are all of the file's; `outline` has those that must be used."""
        self.path, self.kind, self.outline, self.options = path, kind, outline, options
        recorded = _recorded_layout(outline)
        self.layout_assumed = not (options.layout or recorded)
        self.builder = Builder(parts, options.layout or recorded or "batch-first")

    def given(self, text: str) -> Source:
        steps = parse(text, list(self.builder.parts.values()), self.outline.children)
        if not any(step.kind in (*RECURRENT, "unsupported") for step in steps):
            names = keys.listed([part.name for part in self.outline.of_kind(*RECURRENT)])
            raise EdgeGruError(f"--layers names no recurrent layer. Add the file's: {names}.")
        source = self._source(steps)
        accounted = {part.name for part in self.builder.used(steps)} | self._unused(steps)
        if left := [part.name for part in self.outline.parts if part.tensors and part.name not in accounted]:
            raise EdgeGruError(
                f"--layers leaves out {keys.listed(left)}, and every tensor in {self.path} must be used. "
                f"Add each where it runs or, if forward() never reads it, add unused({left[0]})."
            )
        return replace(source, notes=tuple(_cautions(steps)))

    def assumed(self) -> Source:
        outline = self.outline
        self._refuse_all_but_a_chain()
        check_parts([part for part in outline.parts if part.kind != "tensor"])
        if not outline.has_head:
            return self._source(spell(outline, outline.orders[0], Guess()))
        if missing := outline.missing():
            refusal = self._refusal(f"has {missing}")
            if self.options.search and (candidates := self._candidates()):
                return replace(candidates[0], alternatives=candidates[1:], refusal=str(refusal))
            raise refusal
        if self.options.ask and (answered := self._ask()):
            return answered
        candidates = self._candidates()
        if not candidates:  # building again says why
            return self._source(spell(outline, outline.orders[0], Guess()))
        notes = []
        if hinted := [step.kind for step in outline.hints]:
            notes.append(
                f"The model has modules named {keys.listed(hinted)}, which this forward pass does not use."
            )
        notes += _cautions(spell(outline, outline.orders[0], Guess()))
        return replace(candidates[0], alternatives=candidates[1:], notes=tuple(notes))

    def _source(self, steps: Sequence[Step]) -> Source:
        graph = self.builder.graph(steps)
        return Source(
            graph,
            self.kind,
            as_code(steps, self.builder.layout),
            sum(part.size for part in self.builder.used(steps)),
            layers=self.builder.text(steps),
            layout_assumed=self.layout_assumed and steps[0].kind != "channels_first",
        )

    def _unused(self, steps: Sequence[Step]) -> set[str]:
        names: set[str] = set()
        for step in (step for step in steps if step.kind == "unused"):
            name = str(step.setting("name"))
            inside = [other for other in self.builder.parts if name and keys.is_within(other, name)]
            found = inside or keys.matching(name, self.builder.parts)
            if not found:
                raise step.bad("name", "the name of one of the file's layers or tensors")
            names.update(found)
        return names

    def _built(
        self, guessed: Iterable[Guess], first_order_only: bool = False
    ) -> Iterator[tuple[Guess, Source]]:
        """Each distinct forward pass whose widths fit."""
        seen = set()
        orders = self.outline.orders[: 1 if first_order_only else None]
        # Where a Linear fits on either side of the recurrent layers, it is more likely their head.
        orders = sorted(orders, key=lambda order: order[-1][-1].kind in RECURRENT)
        for guess in guessed:
            for order in orders:
                steps = spell(self.outline, order, guess)
                if (text := self.builder.text(steps)) not in seen:
                    seen.add(text)
                    try:
                        yield guess, self._source(steps)
                    except EdgeGruError:
                        continue

    def _candidates(self) -> tuple[Source, ...]:
        fitting = [guess.readout for guess, _ in self._built(map(Guess, readouts(self.outline)))]
        most = min(MOST_CANDIDATES, _MOST_CANDIDATE_STEPS // len(self.outline.parts))
        every = itertools.islice(guesses(self.outline, list(dict.fromkeys(fitting))), 2 * most)
        sources = [source for _, source in itertools.islice(self._built(every), most)]
        # Data is laid out for one input, so a candidate with another cannot be tried on it.
        return tuple(
            replace(source, forward_assumed=True)
            for source in sources
            if source.graph.inputs[0].node is sources[0].graph.inputs[0].node
        )

    def _ask(self) -> Source | None:
        """None where the user is not sure."""
        assert self.options.ask
        relu = plain("relu")
        offered = [Guess(), Guess("last"), Guess("last", relu), Guess(EVERY, relu), Guess("mean")]
        built = list(self._built(offered, first_order_only=True))
        words = {EVERY: "every step", "last": "the last step", "mean": "the mean over time"}
        answers = [
            f"{words[guess.readout]}{', with a ReLU first' * bool(guess.first)}: --layers {source.layers}"
            for guess, source in built
        ]
        name = self.outline.of_kind(*RECURRENT)[-1].name
        question = (
            f"{self.path} does not record its forward pass. How does forward() use the output of '{name}'?"
        )
        choice = self.options.ask(question, [*answers, "in some other way", "not sure: assume the first"])
        if choice == len(built):
            raise self._refusal("does not record its forward pass")
        return built[choice][1] if choice < len(built) else None

    def _refuse_all_but_a_chain(self) -> None:
        outline = self.outline
        recurrent = [part.name for part in outline.of_kind(*RECURRENT)]
        if unsupported := outline.of_kind("unsupported"):
            problem = (
                f"has a layer that edge-gru cannot run: '{unsupported[0].name}' {unsupported[0].problem}"
            )
        elif not outline.is_one_stack:
            problem = "does not record how its recurrent layers are connected"
        elif not outline.orders or any(map(is_matrix, outline.of_kind("tensor"))):
            layers = keys.listed([part.name for part in outline.parts if part.tensors])
            problem = f"does not record how its layers are connected, and they form no chain ({layers})"
        else:
            return
        ways = [("Export one alone", self._command("--only", recurrent[0]))]
        top = recurrent[0].partition(".")[0]
        inside = [part for part in outline.parts if keys.is_within(part.name, top)]
        if not unsupported and 1 < len(inside) < len(outline.parts):
            ways.append(("Or the part that holds it", self._command("--only", top)))
        if not unsupported:
            ways += [
                ("Or name the steps", self._command("--layers", f"{recurrent[0]},...")),
                self._by_class(),
            ]
        ways.append(("Or keep it in PyTorch", "edge_gru.torch.convert(module) runs each GRU on edge-gru"))
        count = f"{len(recurrent)} recurrent layer{'s' * (len(recurrent) > 1)}"
        raise _with_ways(f"{self.path} {problem}. It holds {count}: {keys.listed(recurrent)}.", ways)

    def _refusal(self, missing: str) -> EdgeGruError:
        guess = likeliest(self.outline)
        likely = sorted(
            readouts(self.outline), key=lambda kind: ["h_n", "last", EVERY, "flatten", kind].index(kind)
        )
        built = list(self._built(replace(guess, readout=readout) for readout in likely))
        usual = [
            pair for pair in built if pair[0].readout in _LABELS and pair[0].readout != "flatten"
        ] or built
        ways = [
            (
                _LABELS.get(guess.readout, f"From {guess.readout}"),
                self._command("--layers", str(source.layers)),
            )
            for guess, source in usual[:4]
        ]
        ways += [
            self._by_class(),
            ("Or let its outputs tell", f"{self._command('--data', 'sample.npz')}  # with x and expected"),
        ]
        return _with_ways(
            f"{self.path} {missing}. Name the steps as forward() runs them; these are guesses to edit.", ways
        )

    def _by_class(self) -> tuple[str, str]:
        return "Or give the class", self._command("--model", "train.py:Net")

    def _command(self, option: str, value: str) -> str:
        kept = {"--only": self.options.only, "--layout": self.options.layout, option: value}
        words = itertools.chain(*((name, given) for name, given in kept.items() if given))
        return shlex.join(["edge-gru", "export", str(self.path), *words])


def _with_ways(problem: str, ways: Sequence[tuple[str, str]]) -> EdgeGruError:
    width = max(len(label) for label, _ in ways) + 2
    return EdgeGruError(
        "\n".join([problem, *(f"  {label + ':':<{width}} {command}" for label, command in ways)])
    )


def _recorded_layout(outline: Outline) -> Layout | None:
    """A pickled module shows `batch_first`, which is the input's layout unless a convolution comes first."""
    if outline.of_kind("conv"):
        return None
    children = [
        outline.children.get(part.name) or outline.children.get("") for part in outline.of_kind(*RECURRENT)
    ]
    shown = children[0].attributes.get("batch_first") if children and children[0] else None
    return None if not isinstance(shown, bool) else "batch-first" if shown else "time-first"


def _cautions(steps: Sequence[Step]) -> Iterator[str]:
    """Defaults that the file cannot confirm, and a common slip."""
    for step, following in itertools.zip_longest(steps, steps[1:]):
        name, unset = step.label, not step.part.shown
        if step.kind == "rnn" and unset and "nonlinearity" not in step.given:
            yield f"'{name}' is taken to use tanh. For the other kind, write {name}(nonlinearity=relu)."
        if step.kind == "conv" and unset and "padding" not in step.given:
            yield f"'{name}' is taken to have no padding. If it has, write {name}(padding=1) or the like."
        if step.part.guessed and step.kind != "linear":
            yield f"'{name}' is taken to be of kind {step.kind}, from the shapes of its tensors."
        if step.part.is_bidirectional and following and following.kind == "last":
            yield "last is x[:, -1], where the reverse direction has seen one step. Did you mean h_n?"
