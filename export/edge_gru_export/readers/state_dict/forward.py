"""The forward pass of a file that holds none: the one that was stated, or the choices that are left open."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import get_args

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
from edge_gru_export.readers.state_dict.chain import ChainBuilder, check_parts
from edge_gru_export.readers.state_dict.doubts import find_doubts
from edge_gru_export.readers.state_dict.layers_option import LayersParser, as_code
from edge_gru_export.readers.state_dict.nearby import NearbyClass, classes_near
from edge_gru_export.readers.state_dict.outline import Outline
from edge_gru_export.readers.state_dict.parts import Part
from edge_gru_export.readers.state_dict.statement import Statement
from edge_gru_export.source import Layout, ReadOptions, Source
from edge_gru_export.steps.language import Step, plain
from edge_gru_export.steps.vocabulary import RECURRENT
from edge_gru_export.undecided import Choice, TrialAnswer, Undecided, Way
from edge_gru_kernels.errors import EdgeGruError

MOST_CANDIDATES = 4000
_MOST_CANDIDATE_STEPS = 100_000  # over all candidates, so that a deep model gets fewer
_MOST_CLASSES = 3  # that are offered
_LABELS = {
    "h_n": "From both final states",
    "last": "From the last step",
    EVERY: "At every step",
    "mean": "From the mean over time",
}
_BY_CLASS = "give its class with --model FILE.py:NAME"


class Forward:
    def __init__(self, path: Path, kind: str, parts: Sequence[Part], outline: Outline, options: ReadOptions):
        """`parts` are all of the file's; `outline` has those that must be used."""
        self.path, self.kind, self.outline, self.options = path, kind, outline, options
        self.known_layout = options.layout or (None if outline.may_swap_axes else outline.recorded_layout)
        self.layout: Layout = options.layout or outline.recorded_layout or "batch-first"
        self.builder = ChainBuilder(parts)
        self.parser = LayersParser(parts, outline.children)

    @cached_property
    def classes(self) -> list[NearbyClass]:
        return classes_near(self.path, list(self.builder.parts.values()))

    def read(self, stated: Statement) -> Source:
        """--layers comes before what the file states."""
        if text := self.options.layers:
            if stated.skip and not any(step.kind == "add_input" for step in self.parser.parse(text)):
                problem = f"{self.path} adds its input to its output (skip), and --layers does not."
                raise Undecided(
                    problem,
                    [Way("As the file says", {"layers": stated.layers})],
                    advice="To leave the skip out, end --layers with add_input(0).",
                )
            return self._in_its_layout(text)
        if not stated.layers:
            return self._unstated()
        if stated.unknown:
            problem = f"{self.path} has settings that edge-gru does not know: {keys.listed(stated.unknown)}."
            raise Undecided(
                problem, [Way("If they change nothing", self._choice(stated.layers, self.layout))]
            )
        return self._in_its_layout(stated.layers, stated.is_layout_open)

    def _in_its_layout(self, text: str, is_open: bool = False) -> Source:
        """Steps are batch first by definition, unless the file gives cause to doubt it."""
        text = self.builder.text(self._settled(self.parser.parse(text)))
        source = self._given(text, self.layout)
        if self.known_layout or not (is_open or self.layout == "time-first"):
            return source
        if not self.options.search:
            return replace(source, layout_unstated=True)
        both = [TrialAnswer(self._choice(text, each), self._given(text, each)) for each in get_args(Layout)]
        raise Undecided(f"{self.path} does not record the layout of its input.", candidates=both)

    def _settled(self, steps: Sequence[Step]) -> Sequence[Step]:
        """What the tensors leave open, the steps must state, or a class nearby or `expected` must tell."""
        if self.options.is_recorded and not self.outline.is_pickled:
            return steps
        doubts = find_doubts(steps, self.builder.parts, [] if self.outline.is_pickled else self.classes)
        if not (problems := dict.fromkeys(each for doubt in doubts.values() for each in doubt.problems)):
            return [doubts[step].step if step in doubts else step for step in steps]
        setters = [each for doubt in doubts.values() for each in doubt.setters]
        models = [*dict.fromkeys(each.model for each in setters)]
        labels = {model: f"With the settings of {model.rpartition(':')[2]}" for model in models}
        labels |= {each.model: "If it computes these" for each in setters if None in each.settings.values()}
        ways: dict[str, Way] = {}
        candidates, failures = [], []
        for model, norm in itertools.product([*models[:_MOST_CLASSES], ""], ("rms_norm", "layer_norm")):
            text = self.builder.text([doubts[s].spelled(model, norm) if s in doubts else s for s in steps])
            try:
                if text not in ways:
                    candidates.append(TrialAnswer({"layers": text}, self._given(text, self.layout)))
                    ways[text] = Way(labels.get(model, "If it is just this"), {"layers": text})
            except EdgeGruError as error:
                failures.append(error)
        if not ways:
            raise failures[-1]
        raise Undecided(
            " ".join(problems),
            [*self._class_ways(), *ways.values()],
            candidates,
            advice=f"Otherwise edit the layers, {_BY_CLASS}, or let its outputs tell: "
            "--data with x and expected.",
        )

    def _given(self, text: str, layout: Layout) -> Source:
        steps = self.parser.parse(text)
        if not any(step.kind in (*RECURRENT, "unsupported") for step in steps):
            names = keys.listed([part.name for part in self.outline.of_kind(*RECURRENT)])
            raise EdgeGruError(f"--layers names no recurrent layer. Add the file's: {names}.")
        source = self._source(steps, layout)
        accounted = {part.name for part in self.builder.used(steps)} | self._unused(steps)
        if left := [part.name for part in self.outline.parts if part.tensors and part.name not in accounted]:
            raise EdgeGruError(
                f"--layers leaves out {keys.listed(left)}, and every tensor in {self.path} must be used. "
                f"Add each where it runs or, if forward() never reads it, add unused({left[0]})."
            )
        return replace(source, notes=tuple(_cautions(steps, self.builder)))

    def _unstated(self) -> Source:
        """Recurrent layers alone leave only the layout open. Anything more raises Undecided."""
        outline = self.outline
        self._refuse_all_but_a_chain()
        check_parts([part for part in outline.parts if part.kind != "tensor"])
        ways = self._usual_ways()
        if not ways or not (outline.has_head or self.options.search):  # with no way, building says why
            source = self._source(self._settled(spell(outline, outline.orders[0], Guess())), self.layout)
            return replace(source, layout_unstated=not self.known_layout)
        shapes = "--layout batch-first is (batch, time, features). PyTorch's default is time-first.\n"
        has_guesses = any("=" in way.options["layers"] for way in ways)
        raise Undecided(
            f"{self.path} {outline.missing() or 'holds weights, and does not record its forward pass'}."
            + " The settings in brackets are guesses: compare them with the model's class." * has_guesses,
            [*self._class_ways(), *ways],
            self._candidates() if self.options.search else (),
            "Which steps does forward() run?",
            f"{shapes * (not self.options.layout)}If forward() runs other steps, edit the layers, or "
            f"{_BY_CLASS}, or let its outputs tell: --data with an .npz file of x and expected.",
        )

    def _choice(self, layers: str, layout: Layout) -> Choice:
        return {"layers": layers} if self.options.layout else {"layers": layers, "layout": layout}

    def _source(self, steps: Sequence[Step], layout: Layout) -> Source:
        return Source(
            self.builder.graph(steps, layout),
            self.kind,
            as_code(steps, self.builder.parts, layout),
            sum(part.size for part in self.builder.used(steps)),
            layers=self.builder.text(steps),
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

    def _built(self, guessed: Iterable[Guess], layout: Layout) -> Iterator[tuple[Guess, TrialAnswer]]:
        """Each distinct forward pass whose widths fit."""
        seen = set()
        # Where a Linear fits on either side of the recurrent layers, it is more likely their head.
        orders = sorted(self.outline.orders, key=lambda order: order[-1][-1].kind in RECURRENT)
        for guess in guessed:
            for order in orders:
                steps = spell(self.outline, order, guess)
                if (text := self.builder.text(steps)) not in seen:
                    seen.add(text)
                    try:
                        yield (
                            guess,
                            TrialAnswer(self._choice(text, layout), self._source(steps, layout)),
                        )
                    except EdgeGruError:
                        continue

    def _fitting_readouts(self, base: Guess) -> list[str]:
        built = self._built((replace(base, readout=each) for each in readouts(self.outline)), self.layout)
        return list(dict.fromkeys(guess.readout for guess, _ in built))

    def _candidates(self) -> list[TrialAnswer]:
        fitting = self._fitting_readouts(Guess())
        most = min(MOST_CANDIDATES, _MOST_CANDIDATE_STEPS // len(self.outline.parts))
        every = list(itertools.islice(guesses(self.outline, fitting), 2 * most))
        # A forward() of the user's own may swap the axes before a layer whose layout is recorded.
        is_settled = self.options.layout or (self.known_layout and not self.outline.has_head)
        layouts = dict.fromkeys([self.layout, *(() if is_settled else get_args(Layout))])
        return [
            found for layout in layouts for _, found in itertools.islice(self._built(every, layout), most)
        ]

    def _usual_ways(self) -> list[Way]:
        base = likeliest(self.outline)
        fitting = self._fitting_readouts(base)
        usual = [readout for readout in _LABELS if readout in fitting] or fitting[:4]
        other = replace(base, first=None if base.first else plain("relu"))
        offered = [replace(base, readout=each) for each in usual]
        offered += [replace(other, readout=each) for each in usual[:2]]
        return [Way(_label(guess), found.options) for guess, found in self._built(offered, self.layout)]

    def _class_ways(self) -> list[Way]:
        found = [*dict.fromkeys(each.model for each in self.classes)][:_MOST_CLASSES]
        return [Way(f"As class {model.rpartition(':')[2]} does", {"model": model}) for model in found]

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
        alone = [name for name in recurrent if outline.is_leaf(name) and name != outline.scope][:1]
        top = recurrent[0].partition(".")[0]
        inside = [part for part in outline.parts if keys.is_within(part.name, top)]
        count = f"{len(recurrent)} recurrent layer{'s' * (len(recurrent) > 1)}"
        raise Undecided(
            f"{self.path} {problem}. It holds {count}: {keys.listed(recurrent)}.",
            [*self._class_ways(), *(Way("Export one layer alone", {"only": name}) for name in alone)],
            question="What should be exported?",
            advice=f"For the whole model, {_BY_CLASS}, or name the steps with --layers.\n"
            + f"For the part that holds that layer, give --only {top}\n"
            * (1 < len(inside) < len(outline.parts))
            + "To keep the model in PyTorch, edge_gru.torch.convert(module) runs each GRU on edge-gru.",
        )


def _label(guess: Guess) -> str:
    readout = _LABELS.get(guess.readout, f"From {guess.readout}")
    return f"{readout}, through {guess.first.label}" if guess.first else readout


def _cautions(steps: Sequence[Step], builder: ChainBuilder) -> Iterator[str]:
    """Defaults that the file cannot confirm, and a common slip."""
    for step, following in itertools.zip_longest(steps, steps[1:]):
        name, unset, part = step.label, not step.shown, builder.part(step)
        if step.kind == "rnn" and unset and "nonlinearity" not in step.given:
            yield f"'{name}' is taken to use tanh. For the other kind, write {name}(nonlinearity=relu)."
        if step.kind == "conv" and unset and "padding" not in step.given:
            yield f"'{name}' is taken to have no padding. If it has, write {name}(padding=1) or the like."
        if part.is_bidirectional and following and following.kind == "last":
            yield "last is x[:, -1], where the reverse direction has seen one step. Did you mean h_n?"
