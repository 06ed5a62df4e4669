"""The candidates that each type's search tries. More of them cost time in proportion, and gain less and less.

They were chosen with `make bench ONLY='quantizers divergence'`. Keys are (type, whether importances are given):
with importances it pays to clip an unimportant extreme, so those searches reach further.
"""

import itertools
from typing import TypeVar

from readers.tensors.dtypes import DType

_Candidates = TypeVar("_Candidates")


def _either(dtype: DType, candidates: _Candidates) -> dict[tuple[DType, bool], _Candidates]:
    return {(dtype, False): candidates, (dtype, True): candidates}


def _grid(*values: float) -> tuple[tuple[float, float], ...]:
    return tuple(itertools.product(values, values))


# Where a group's value of largest size is put, in levels. The negative side has one level more.
REACHES: dict[tuple[DType, bool], tuple[float, ...]] = {
    **_either(DType.Q4_0, (-7.0, -7.4, -7.7, -8.0, -8.3, -8.7)),
    **_either(DType.Q5_0, (-14.8, -15.2, -15.6, -15.9, -16.2, -16.6)),
    (DType.Q3_K, False): (-3.3, -3.7, -4.1, -4.5),
    (DType.Q3_K, True): (-3.0, -3.35, -3.7, -4.05, -4.4, -4.8, -5.3),
    # At six bits the fit is too rough to follow; trying whole multiples directly does better.
    (DType.Q6_K, False): (-31.0,),
    (DType.Q6_K, True): (-31.5,),
}
UNFITTED = {(DType.Q6_K, False)}  # their one reach gives the scale as it is

# Whole multiples of a block's unit that are tried around a group's ideal scale; positive is away from zero.
STEPS: dict[tuple[DType, bool], tuple[float, ...]] = {
    **_either(DType.Q3_K, (0.0, -1.0, 1.0)),
    (DType.Q6_K, False): (0.0, -1.0, -2.0, -3.0, -4.0, 3.0, 7.0),
    (DType.Q6_K, True): (0.0, -1.0, 1.0, -2.0, 2.0, -3.0, 3.0, 4.0, 5.0, 6.0, 7.0),
}

# IQ4 tries one reach in each lane, and steps only for a scale of fewer multiples than this.
IQ4_REACHES = (-146, -140, -135, -130, -125, -120, -115, -109, -103, 98, 105, 109, 113, 118, 123, 130)
IQ4_STEPS = (0.0, -1.0, 1.0)
IQ4_FEWEST_MULTIPLES = 3.0

# How far a group's range overhangs the lowest and the highest level. Below -0.5, that level goes unused.
MARGINS: dict[tuple[DType, bool], tuple[tuple[float, float], ...]] = {
    **{(dtype, False): _grid(-0.6, -0.25, 0.05, 0.35) for dtype in (DType.Q4_1, DType.Q5_1)},
    **{(dtype, True): _grid(-0.6, -0.3, 0.0, 0.3, 0.6) for dtype in (DType.Q4_1, DType.Q5_1)},
    (DType.Q2_K, False): _grid(-0.35, 0.0, 0.35),
    # Six points, each moved for as long as the error fell, do better than nine on a grid.
    (DType.Q4_K, False): ((0.0, -0.05), (-0.8, -0.15), (-0.1, 0.4), (0.0, -0.85), (0.3, 0.35), (0.4, -0.1)),
    (DType.Q5_K, False): ((-0.1, 0.0), (-1.0, -0.05), (-0.85, -0.8), (-0.1, 0.4), (0.15, -0.35), (0.4, 0.15)),
    **{(dtype, True): _grid(-0.35, 0.0, 0.35, 0.8) for dtype in (DType.Q2_K, DType.Q4_K, DType.Q5_K)},
}

# Added to the ideal scale and minimum before each is rounded. A grid gives the four whole pairs around them.
PAIR_STEPS: dict[tuple[DType, bool], tuple[tuple[float, float], ...]] = {
    **{(dtype, True): _grid(-0.5, 0.5) for dtype in (DType.Q2_K, DType.Q4_K, DType.Q5_K)},
    (DType.Q2_K, False): _grid(-0.5, 0.5),
    (DType.Q4_K, False): ((-0.5, 0.05), (0.5, 0.3), (0.5, -0.7)),
    (DType.Q5_K, False): ((-0.5, 0.0), (0.5, 0.0)),
}

# For weights on a grid. Several candidates fit those exactly, and a later one must do better by more than rounding.
EDGE = 1.00001
# The multiples that a block's largest scale is tried as. Some have many divisors, so simple fractions are exact.
LARGEST_MULTIPLES = {
    DType.Q2_K: (15.0, 14.0, 13.0, 12.0),
    DType.Q3_K: (-32.0, -31.0, -30.0, -29.0, -28.0),
    DType.Q4_K: (63.0, 62.0, 61.0, 60.0),
    DType.Q5_K: (63.0, 62.0, 61.0, 60.0),
    DType.Q6_K: (-128.0, -127.0, -120.0),
}
GRID_PAIR_STEPS = _grid(-0.45, 0.45)  # a half either way would pass over an ideal that is whole already
FROM_ZERO = ((0.0, 0.0), (0.0, -1.0))  # margins, for a grid of positive values


def grid_reaches(dtype: DType, weighted: bool, middle: float) -> tuple[tuple[float, ...], ...]:
    """Every whole reach, finest first and then coarsest first, and some between for what fits none."""
    whole = tuple(float(reach) for reach in range(-int(middle), 0))
    between = (*REACHES[dtype, weighted], *(tenths / 10 - middle for tenths in (-9, -7, -5, -3, 3, 5, 7)))
    return whole + between, whole[::-1] + between


def grid_margins(dtype: DType, weighted: bool, top: float) -> tuple[tuple[tuple[float, float], ...], ...]:
    """Likewise every whole number of steps across a group's range."""
    whole = tuple((0.0, -float(unused)) for unused in range(int(top)))
    around = MARGINS[dtype, True] if weighted else _grid(-0.35, 0.0, 0.35)
    between = (*around, (0.0, -0.7), (0.0, 0.7))
    return whole + between, whole[::-1] + between
