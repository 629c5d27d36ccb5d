"""What makes a comparison fail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real

from edge_gru.accuracy.results import Comparison
from edge_gru.formatting import significant
from edge_gru_export.measure.metrics import Metric
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.record import Record

# Other data than the export's may fall a little under its floor. Three times the error allowed is no chance.
_FAR_UNDER_DB = 10


@dataclass(frozen=True)
class Gates:
    min_snr: float | None = None
    max_drop: float | None = None  # in percent of the metric
    metric: Metric | None = None

    def __post_init__(self) -> None:
        for name, limit in (("min_snr", self.min_snr), ("max_drop", self.max_drop)):
            if not isinstance(limit, Real | None):
                raise EdgeGruError(f"`{name}` is {limit!r}. Give a plain number.")

    def judge(self, found: Comparison, record: Record) -> Comparison:
        notes, failures = list(found.notes), list(self._snr_failures(found, record))
        if self.max_drop is not None and not (change := found.metrics[0]).drop_percent <= self.max_drop:
            worse = f"{change.title} is {significant(change.drop_percent)}% worse"
            if change.is_real_drop:
                failures.append(f"{worse}, more than the {self.max_drop:g}% allowed.")
            else:
                notes.append(f"{worse}, but this data cannot tell that from noise. Give more of it.")
        if found.reference_contradicts_data:
            failures.append(f"The reference matches `expected` to {found.reference_snr_db:.1f} dB only.")
        return replace(
            found, min_snr=self.min_snr, max_drop=self.max_drop, notes=tuple(notes), failures=tuple(failures)
        )

    def _snr_failures(self, found: Comparison, record: Record) -> Iterator[str]:
        by_feature = True
        if self.min_snr is not None:
            least, standard = self.min_snr, f"under the {self.min_snr:g} dB asked for"
        elif (clamp := record.get("gate_clamp")) and clamp["snr_db"] < found.floor_db:
            least, by_feature = clamp["snr_db"] - _FAR_UNDER_DB, False  # that cost is of whole outputs
            standard = f"far under the {clamp['snr_db']:.1f} dB that its gate clamp left at export"
        else:
            least = found.floor_db - _FAR_UNDER_DB
            standard = f"far under the export's floor of {found.floor_db:g} dB"
        for output in found.outputs:
            if not output.snr_db >= least:
                yield f"Output '{output.name}' has {output.snr_db:.1f} dB SNR, {standard}."
            elif by_feature and not (snr := output.judged_snr_db) >= least:
                yield f"Feature {output.worst_feature} of '{output.name}' has {snr:.1f} dB SNR, {standard}."
