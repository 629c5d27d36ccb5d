"""Writes a bundle's files, all or none, and never over one that someone else made or edited."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from edge_gru_export.bundle.text import is_c_name
from edge_gru_kernels.errors import EdgeGruError

LEDGER = "edge-gru.json"
_OWN_PATH = re.compile(r"(\w+/)*\w[\w.]*", re.ASCII)


class Folder:
    """Its ledger holds its kind, the bits of what each model needs, and each file's digest as written."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self.kind = path, kind
        self.models: dict[str, int] = {}
        self.digests: dict[str, str] = {}
        try:
            ledger = json.loads((path / LEDGER).read_bytes())
            self.models = {name: int(operations) for name, operations in ledger["models"].items()}
            self.digests = dict(ledger["files"])
            if not (all(map(is_c_name, self.models)) and all(map(_OWN_PATH.fullmatch, self.digests))):
                raise ValueError("a name that no bundle has")
        except FileNotFoundError:
            return
        except OSError as error:
            raise self._unwritable(error) from error
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            raise EdgeGruError(
                f"{path / LEDGER} is not the list of files that a bundle keeps. Give -o another folder."
            ) from None
        if ledger.get("kind", "c") != kind:
            raise EdgeGruError(f"{path} holds a bundle that is not for {kind}. Give -o another folder.")

    def write(self, files: Mapping[str, bytes], models: Mapping[str, int], kept: set[str]) -> None:
        """Of the files that an earlier bundle wrote, those that are in neither `files` nor `kept` go."""
        digests = {name: digest for name, digest in self.digests.items() if name in kept}
        digests |= {name: _digest(content) for name, content in files.items()}
        entries = {"kind": self.kind, "models": models, "files": digests}
        ledger = json.dumps(entries, indent=1, sort_keys=True) + "\n"
        stale = sorted(self.digests.keys() - digests.keys())
        try:
            found = {name: self._digest_of(name) for name in (*files, *stale)}
            self._refuse(
                [
                    name
                    for name, digest in found.items()
                    if digest not in (None, self.digests.get(name), digests.get(name))
                ]
            )
            # Files that would not change keep their dates, so that builds need not start again.
            changed = {name: content for name, content in files.items() if found[name] != digests[name]}
            self._swap({**changed, **dict.fromkeys(stale), LEDGER: ledger.encode()})
        except OSError as error:
            raise self._unwritable(error) from error

    def _digest_of(self, name: str) -> str | None:
        path = self.path / name
        if path.is_symlink() or (path.exists() and not path.is_file()):
            return "no plain file"
        return _digest(path.read_bytes()) if path.exists() else None

    def _refuse(self, names: list[str]) -> None:
        if names:
            causes = (
                f"{name} ({'edited' if name in self.digests else 'not from edge-gru'})" for name in names
            )
            raise EdgeGruError(
                f"The bundle would overwrite your files in {self.path}: {', '.join(causes)}. "
                "Nothing was written. Move them away, or give -o another folder."
            )

    def _swap(self, files: Mapping[str, bytes | None]) -> None:
        """Drafts every file, then moves each into place. A failure undoes all that came before it."""
        with ExitStack() as undo:
            for folder in sorted({parent for name in files for parent in (self.path / name).parents}):
                if not folder.exists():
                    folder.mkdir()
                    undo.callback(folder.rmdir)
            drafts = Path(tempfile.mkdtemp(prefix=".edge-gru-", dir=self.path))
            undo.callback(shutil.rmtree, drafts)
            for number, content in enumerate(files.values()):
                (drafts / f"new{number}").write_bytes(content or b"")
            for number, (name, content) in enumerate(files.items()):
                path = self.path / name
                if path.exists():
                    undo.callback(path.replace(drafts / f"old{number}").replace, path)
                if content is not None:
                    undo.callback((drafts / f"new{number}").replace(path).unlink)
            undo.pop_all()
        shutil.rmtree(drafts)

    def _unwritable(self, error: OSError) -> EdgeGruError:
        return EdgeGruError(
            f"Cannot write a bundle in {self.path}: {error.strerror or error}. "
            "Name a folder that is writable and has room."
        )


def _digest(content: bytes) -> str:
    """Line ends do not count, since Git changes them on Windows."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
