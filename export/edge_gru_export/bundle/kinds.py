"""The kinds of bundle, and the files of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from edge_gru_export.bundle.targets import BOARDS
from edge_gru_export.bundle.text import Fields, render
from edge_gru_kernels import c_sources


@dataclass(frozen=True)
class Kind:
    """Paths in the folder, each with its template. In a model's own, {0} is its name."""

    own: Mapping[str, str]  # the first is the one to delete, to take the model out of the folder
    shared: Mapping[str, str]
    runtime: str | None = None  # the folder of the runtime's sources
    has_boards: bool = False
    built: tuple[str, ...] = ()  # a model's own that come from no template

    def holds(self, name: str) -> list[str]:
        return [path.format(name) for path in (*self.own, *self.built)]

    def files(self, fields: Fields) -> dict[str, bytes]:
        templates = {path.format(fields["name"]): template for path, template in self.own.items()}
        copied = {f"boards/{path.name}": path for path in BOARDS.iterdir() if self.has_boards}
        if self.runtime:
            copied |= {f"{self.runtime}/{name}": path for name, path in c_sources.FILES.items()}
            templates[f"{self.runtime}/egru_config.h"] = "egru_config.h"
        texts = {path: render(template, fields) for path, template in (templates | dict(self.shared)).items()}
        return {
            **{path: source.read_bytes() for path, source in copied.items()},
            **{path: text.encode() for path, text in texts.items() if text},  # a template may not apply
        }


SOURCES = {"{0}.c": "model.c", "{0}.h": "model.h", "{0}.hpp": "model.hpp", "{0}_dsp.inc": "model_dsp.inc"}
_BUILD_FILES = ("Makefile", "CMakeLists.txt", "README.md", "library.json")

KINDS = {
    "c": Kind(
        {**SOURCES, "examples/{0}_example.c": "example.c", "tests/{0}_test.c": "test.c"},
        {**{name: name for name in _BUILD_FILES}, "zephyr/module.yml": "module.yml"},
        "runtime",
        has_boards=True,
    ),
    "arduino": Kind(
        {
            **{f"src/{path}": template for path, template in SOURCES.items()},
            "examples/{0}_example/{0}_example.ino": "arduino/example.ino",
        },
        {name: f"arduino/{name}" for name in ("library.properties", "README.md")},
        "src/runtime",
    ),
    "web": Kind(
        {f"{{0}}.{suffix}": f"web/model.{suffix}" for suffix in ("mjs", "d.mts", "worklet.mjs")},
        {name: f"web/{name}" for name in ("index.html", "README.md")},
        built=("{0}.wasm.deflate",),
    ),
}
