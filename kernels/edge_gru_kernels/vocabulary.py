"""Text as token ids, and back."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from edge_gru_kernels.errors import EdgeGruError

_UNKNOWN = ("<unk>", "[unk]", "<oov>", "<unknown>")
_PIECE_STARTS = ("##", "▁", "Ġ")  # WordPiece's, SentencePiece's and GPT-2's
_ENDINGS = ",;!?"
_RARE = 0.01  # of the tokens


class Vocabulary:
    """One of single characters (markers such as <pad> aside) reads characters; another reads words."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tokens
        numbered = list(enumerate(tokens))[::-1]
        self.ids = {_composed(token): at for at, token in numbered} | {token: at for at, token in numbered}
        self.unknown = self.marker(_UNKNOWN)
        markers = {token for token in tokens if token[:1] + token[-1:] in ("<>", "[]")}
        self._plain = [token for token in tokens if token not in markers]
        self.separator = " " if any(len(token) > 1 < len(_composed(token)) for token in self._plain) else ""
        self._character = "|".join([*map(re.escape, sorted(markers)), "(?s:.)"])

    def marker(self, spellings: Sequence[str]) -> int | None:
        return next((at for token, at in self.ids.items() if token.lower() in spellings), None)

    def encode(self, text: str) -> list[int]:
        spellings = map(self._split, dict.fromkeys((text, _composed(text))))
        tokens, missing = min(spellings, key=lambda found: len(found[1]))
        if missing and self.unknown is None:
            raise EdgeGruError(
                f"'{missing[0]}', in '{text[:40]}', is not in the model's vocabulary. Use only its tokens"
                + (", with spaces between them." if self.separator else ".")
            )
        for token in missing:
            if habit := self._habit_behind(token, token == tokens[-1]):
                raise EdgeGruError(
                    f"'{token}', in '{text[:40]}', would be read as unknown, and the vocabulary shows that "
                    f"training {habit}. Write the text as training's tokens."
                )
        return [self.ids.get(token, self.unknown or 0) for token in tokens]

    def decode(self, ids: Iterable[int]) -> str:
        return self.separator.join(self.tokens[at] for at in ids)

    def _split(self, text: str) -> tuple[list[str], list[str]]:
        """The tokens, and those of them that the vocabulary lacks."""
        pieces = text.split() if self.separator else re.findall(self._character, text)
        tokens = [token for token in pieces if token in self.ids or not self._is_gap(token)]
        return tokens, [token for token in tokens if token not in self.ids]

    def _habit_behind(self, token: str, is_last: bool) -> str | None:
        """What training did to text, after which the token would have been known."""
        word = token.rstrip(_ENDINGS + "." * is_last)  # elsewhere a point may end an abbreviation
        if self._has_pieces:
            return "cut words into pieces"
        if word != word.lower() and word.lower() in self.ids and not self._has_capitals:
            return "put text in lower case"
        if word not in (token, "") and word in self.ids and not self._has_endings:
            return "took punctuation off words"
        return None

    @cached_property
    def _has_pieces(self) -> bool:
        return self._is_usual(lambda token: token.startswith(_PIECE_STARTS) or token.endswith("@@"))

    @cached_property
    def _has_capitals(self) -> bool:
        return self._is_usual(lambda token: token != token.lower())

    @cached_property
    def _has_endings(self) -> bool:
        return self._is_usual(lambda token: token[:1].isalpha() and token[-1] in _ENDINGS)

    def _is_usual(self, holds: Callable[[str], bool]) -> bool:
        return sum(map(holds, self._plain)) > _RARE * len(self._plain)

    def _is_gap(self, character: str) -> bool:
        """Spaces only set characters apart, unless the vocabulary has one."""
        return character.isspace() and " " not in self.ids


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
