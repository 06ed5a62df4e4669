import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from tests.platforms.jobs import JOBS
from tests.platforms.running import DIGESTS, digests_of
from writers.kernel_store import DIGEST_BYTES

pytestmark = pytest.mark.platforms
ARM_OBJECT = re.compile(rb"\x7fELF.{14}\xb7\x00|\xcf\xfa\xed\xfe\x0c\x00\x00\x01", re.DOTALL)  # or Mach-O
TBL_OF_FOUR, WITHOUT_REGISTERS = 0x4E006000, 0xFFE0FC00


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.short] * JOBS[name].is_short) for name in JOBS])
def test_a_job_writes_the_bytes_of_x86_64_linux(name, tmp_path):
    assert digests_of(JOBS[name], tmp_path) == json.loads(DIGESTS.read_text())[name]


@pytest.mark.short
def test_arm_looks_iq4s_levels_up_in_a_table(tmp_path):
    assert digests_of(JOBS["iq4"], tmp_path) == json.loads(DIGESTS.read_text())["iq4"]
    (kernel,) = Path(os.environ["NUMBA_CACHE_DIR"]).glob("*/iq4.blocks.xs-IQ4_XS-" + "?" * 24 + ".kernel")
    code = kernel.read_bytes()[DIGEST_BYTES:]
    if not ARM_OBJECT.match(code):
        pytest.skip("the command does not run on ARM")
    instructions = np.frombuffer(code, "<u4", len(code) // 4)
    assert (instructions & WITHOUT_REGISTERS == TBL_OF_FOUR).any()
