"""The kernels of ComfyUI's quantized layers.

Each is `kernel(source, out, side, count)`. `source` has `count` floats in whole rows, which it may overwrite, and
zeros after them up to a multiple of `TILE`. `out` and `side` are laid out as `buffers.py` says. The result is false
if a value is NaN, infinite or beyond `LARGEST`.
"""
