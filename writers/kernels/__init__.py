"""The tuned loops, compiled by numba. Only `cache` imports them, and only to compile one.

A kernel is `kernel(source, out, importance, count)`. `count` is a multiple of 512 values, and the
result is false if a value is NaN, infinite or too large for the type.
"""
