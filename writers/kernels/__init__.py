"""The tuned loops, compiled by numba. Only `cache` imports them, and only to compile one.

A kernel takes one of the tuples in `arguments.py`. Its result is false if a value is NaN, infinite or too large.
"""
