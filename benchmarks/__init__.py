"""`make bench`: every figure in docs/, measured beside its peer in one run. Linux only."""

import os
import sys

# diffusers imports bitsandbytes where it is installed. If that finds `kernels`, it fetches code and runs it.
sys.modules["kernels"] = None
os.environ["USE_HUB_KERNELS"] = "NO"  # transformers would do the same
