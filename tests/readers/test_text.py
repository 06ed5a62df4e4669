import os
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from readers.text import printable, quoted, quoted_for_windows

AWKWARD = [
    "",
    "a b",
    "猫\u3000犬",
    "a\u00a0b",
    "it's",
    "a\u202eb",
    "\x1b[2J7",
    "end\n",
    "\udcff.pth",
    "$(x)\\n",
    "~\t#",
]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=20))
def test_a_shell_reads_a_printed_word_as_it_was(words):
    words = AWKWARD + words
    line = printable(" ".join(map(quoted, words)))
    found = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True).stdout
    assert found.split(b"\0")[:-1] == list(map(os.fsencode, words))


def test_spaces_of_every_width_need_no_escapes():
    assert shlex.split(printable(quoted("猫\u3000犬\u00a0.gguf"))) == ["猫\u3000犬\u00a0.gguf"]
    assert printable("a\u202e\u2028\x85") == "a\\u202e\\u2028\\x85"


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (r"C:\models\a.zip@b.pth", r"C:\models\a.zip@b.pth"),
        ("it's a & b; (50%)!", '"it\'s a & b; (50%)!"'),
        ("my models\\", '"my models\\\\"'),
        (r"^a\.b$=f16", r'"^a\.b$=f16"'),
        ("@a", '"@a"'),
        ("", '""'),
        ('a" & b \u201d', '"a? & b ?"'),
        ("$(a) $b `c", '"?(a) ?b ?c"'),
        ("%A% !B!\n", '"?A% ?B!?"'),
    ],
)
def test_a_word_for_cmd_and_powershell(word, expected):
    assert quoted_for_windows(word) == expected
