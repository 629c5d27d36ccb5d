"""What a tensor's key says: which layer it belongs to, and which of that layer's tensors it is."""

from __future__ import annotations

import re
from collections.abc import Collection

_ROLE = r"(?:weight|bias|w|b)(?:_(?:ih|hh|hr)(?:_l\d{1,6})?(?:_reverse)?)?|running_mean|running_var"
# Files written by hand, such as .npz, join the names with an underscore: enc_w_ih, fc_b.
_KEY = re.compile(rf"(?:(.*)\.|([^.]*?)_|)({_ROLE})(_g|_v|_orig|_mask)?")
_WEIGHT_NORM = re.compile(r"parametrizations\.(\w+)\.original([01])$")
_PARAMETRIZED = re.compile(r"(?:(.*?)\.|)(parametrizations\..*)")
_BOOKKEEPING = ("num_batches_tracked", "n_averaged", "total_ops", "total_params")


def split_key(key: str) -> tuple[str, str] | None:
    """("gru", "weight_ih_l0") from "gru.weight_ih_l0"; None for a tensor that is no usual layer's."""
    key = _WEIGHT_NORM.sub(lambda found: f"{found[1]}_{'gv'[int(found[2])]}", key)
    if found := _PARAMETRIZED.fullmatch(key):
        return found[1] or "", found[2]
    found = _KEY.fullmatch(key)
    if found is None:
        return None
    first, *rest = found[3].split("_")
    role = "_".join([{"w": "weight", "b": "bias"}.get(first, first), *rest])
    return found[1] or found[2] or "", role + (found[4] or "")


def is_bookkeeping(key: str) -> bool:
    """Counters that training and profilers leave behind, and that no forward pass reads."""
    return key.rpartition(".")[2] in _BOOKKEEPING


def unwrapped(key: str) -> str:
    """Without the levels that DataParallel and torch.compile add."""
    *levels, last = key.split(".")
    return ".".join([*(level for level in levels if level not in ("module", "_orig_mod")), last])


def joined(*names: str) -> str:
    return ".".join(name for name in names if name)


def is_within(name: str, parent: str) -> bool:
    return not parent or name == parent or name.startswith(f"{parent}.")


def matching(wanted: str, names: Collection[str]) -> list[str]:
    """The names that a user may mean: the exact one, else in any letter case, else by their last levels."""
    if wanted in names:
        return [wanted]
    wanted = unwrapped(wanted).removeprefix("self.").lower()
    same = [name for name in names if name.lower() == wanted]
    return same or [name for name in names if name.lower().endswith(f".{wanted}")]


def listed(names: Collection[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + more
