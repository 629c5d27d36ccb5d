"""Text as token ids, and back."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence

from edge_gru_kernels.errors import EdgeGruError

_UNKNOWN = ("<unk>", "[unk]", "<oov>", "<unknown>")


class Vocabulary:
    """One of single characters (markers such as <pad> aside) reads characters; another reads words."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tokens
        self.ids = {
            unicodedata.normalize("NFC", token): at for at, token in reversed(list(enumerate(tokens)))
        }
        self.unknown = self.marker(_UNKNOWN)
        by_character = all(len(token) <= 1 or token[0] + token[-1] in ("<>", "[]") for token in self.ids)
        self.separator = "" if by_character else " "

    def marker(self, spellings: Sequence[str]) -> int | None:
        return next((at for token, at in self.ids.items() if token.lower() in spellings), None)

    def encode(self, text: str) -> list[int]:
        text = unicodedata.normalize("NFC", text)
        tokens = text.split() if self.separator else [c for c in text if c in self.ids or not self._is_gap(c)]
        missing = [token for token in tokens if token not in self.ids]
        if missing and self.unknown is None:
            raise EdgeGruError(
                f"'{missing[0]}', in '{text[:40]}', is not in the model's vocabulary. Use only its tokens"
                + (", with spaces between them." if self.separator else ".")
            )
        return [self.ids.get(token, self.unknown or 0) for token in tokens]

    def decode(self, ids: Iterable[int]) -> str:
        return self.separator.join(self.tokens[at] for at in ids)

    def _is_gap(self, character: str) -> bool:
        """Spaces only set characters apart, unless the vocabulary has one."""
        return character.isspace() and " " not in self.ids
