"""Weights that already sit on a grid, such as ternary or requantized ones.

The usual candidates assume values that fill their range evenly, and miss the one scale that would fit a grid
exactly. So a block that looks like a grid is searched again, far more widely, and keeps whichever is better.
Most models have no such block, so each type has this in a kernel of its own, compiled only when one turns up.
"""
