"""What the steps leave open about their layers, given the tensors and any class nearby."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from edge_gru_export.readers.state_dict.candidates import with_kind
from edge_gru_export.readers.state_dict.constructors import Constructor, constructors
from edge_gru_export.readers.state_dict.keys import listed
from edge_gru_export.readers.state_dict.nearby import NearbyClass
from edge_gru_export.readers.state_dict.parts import Part
from edge_gru_export.steps.language import Step
from edge_gru_export.steps.vocabulary import SETTINGS, Value


@dataclass(frozen=True)
class Doubt:
    step: Step  # with its kind, if the classes agree on that
    part: Part
    of_kind: str = ""  # continues "Layer 'name' ..."
    setters: Sequence[Constructor] = ()  # those that give a setting which the step leaves out

    @property
    def problems(self) -> Iterator[str]:
        if self.of_kind:
            yield f"Layer '{self.part.name}' {self.of_kind}."
        for each in self.setters[:1]:
            left_out = listed(self._left_out(each))
            yield f"Layer '{self.part.name}' {_built_by(each)}, and its step leaves out {left_out}."

    def spelled(self, model: str, norm: str) -> Step:
        """With nothing left open: the settings that class `model` gives, and otherwise the defaults."""
        step = with_kind(self.part, self.step, norm) if self.of_kind else self.step
        defaults = SETTINGS.get(step.kind, {})
        values = {name: defaults[name] for each in self.setters for name in self._left_out(each)}
        for each in (each for each in self.setters if each.model == model):
            for name, value in self._left_out(each).items():
                values[name] = value or self._likeliest(name) or defaults[name]
        return replace(step, given={**values, **step.given})

    def _likeliest(self, computed: str) -> Value | None:
        """A padding is most often half of the kernel, and groups most often one for each channel."""
        shape = self.part.tensors["weight"].shape if computed == "groups" else ()
        return "same" if computed == "padding" else shape[0] if shape[1:2] == (1,) else None

    def _left_out(self, constructor: Constructor) -> dict[str, Value | None]:
        return {name: value for name, value in constructor.settings.items() if name not in self.step.given}


def find_doubts(
    steps: Sequence[Step], parts: Mapping[str, Part], classes: Sequence[NearbyClass]
) -> dict[Step, Doubt]:
    """For each step that has tensors."""
    layers = [step for step in steps if step.name and parts[step.name].tensors]
    return {step: _doubt(step, parts[step.name], classes, step is layers[0]) for step in layers}


def _doubt(step: Step, part: Part, classes: Sequence[NearbyClass], is_first: bool) -> Doubt:
    built = [each for found in classes for each in constructors(found, part)]
    known = [each for each in built if each]
    kinds = {each.kind for each in known}
    of_kind = "" if "kind" in step.given else part.doubt_in(step, is_first)
    if "" in kinds and "kind" not in step.given:
        of_kind = _built_by(next(each for each in known if not each.kind))
    elif len(kinds) == 1 and all(built) and "kind" not in step.given and (of_kind or step.kind not in kinds):
        # Stated, so that the export's record reads the same without the script.
        step, of_kind = replace(step, kind=known[0].kind, given={**step.given, "kind": known[0].kind}), ""
    setters = [each for each in known if each.kind == step.kind and each.settings.keys() - step.given.keys()]
    return Doubt(step, part, of_kind, setters)


def _built_by(constructor: Constructor) -> str:
    return f"comes from {constructor.text} in {constructor.model}"
