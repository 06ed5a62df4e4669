"""A file's errors, kept in its stamp so that a later run can list it without reading its source.

They are known only when its last tensor is written, so the header has room of a fixed width for them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from convert.batches.standing import Standing
from convert.planning.measuring import Measures
from convert.planning.output import OutputPlan

_WIDTH, _NONE = 12, "none"


class Errors(NamedTuple):
    overall_rmse: float | None = None
    guided_rmse: float | None = None

    @classmethod
    def of(cls, measures: Measures) -> Self:
        return cls(measures.overall_rmse, measures.overall_guided_rmse)

    @classmethod
    def parse(cls, text: object) -> Self | None:
        """None for a file that a batch wrote."""
        try:
            overall, guided = str(text).split()
            return cls(float(overall), None if guided == _NONE else float(guided))
        except ValueError:
            return None

    def __str__(self) -> str:
        return "".join(f"{_NONE if error is None else error:<{_WIDTH}}" for error in self)


def stamped(standing: Standing, errors: Errors) -> OutputPlan:
    return standing.stamped(stamp._replace(errors=str(errors)) for stamp in standing.wanted)


def seal(standing: Standing, staged: Mapping[Path, Path], measures: Measures) -> None:
    for path, layout in stamped(standing, Errors.of(measures)).weights.items():
        assert layout.nbytes == staged[path].stat().st_size
        with open(staged[path], "r+b") as file:
            file.write(layout.header)
