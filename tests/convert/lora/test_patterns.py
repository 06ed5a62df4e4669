"""`alpha_pattern`, against PEFT's own matching."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from peft.utils.other import get_pattern_key

from convert.lora import patterns
from readers.errors import InputError

PATHS = ["a", "b.a", "ab.1.a_b", "ab.11.b", "a.b.1.ab", "b.ab.1.a_b", "aab.b", "a.1"]
ATOMS = st.sampled_from(["a", "b", "1", "_", ".", r"\.", r"\d", r"\w", "[^a]", "[a1]", ".*", "ab", "$"])
FORMS = ["{}{}", "({}|{})", "(?:{})*{}", "{}({})+", "({})?{}", "({}){{2}}{}", "({}){{1,2}}?{}", "(?!{}){}", "(?={}){}"]
EXPRESSIONS = st.recursive(
    ATOMS, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=5
)


@given(st.lists(st.builds(str.__add__, st.sampled_from(["", "^", ".*", "^.*"]), EXPRESSIONS), max_size=6, unique=True))
def test_the_first_match_is_pefts(given):
    given = [f"(?:{pattern})" for pattern in given]  # PEFT gives the path where none matches
    expected = {path: given.index(key) for path in PATHS if (key := get_pattern_key(given, path)) != path}
    assert patterns.first_matches(given, PATHS) == expected


def test_plain_names_take_a_few_steps_for_each_letter(monkeypatch):
    names = [f"model.layers.{layer}.mlp.{name}_proj" for layer in range(160) for name in "qkvogud"]
    monkeypatch.setattr(patterns, "MOST_STEPS", 5 * len("".join(names)))
    assert patterns.first_matches(names, names) == {name: place for place, name in enumerate(names)}


def test_a_pattern_that_backtracks_for_ever_is_answered(monkeypatch):
    monkeypatch.setattr(patterns, "MOST_STEPS", 100_000)
    assert patterns.first_matches(["(.*)*!", r"(\w+)+x", "(a|aa)+"], ["a" * 60]) == {"a" * 60: 2}


@pytest.mark.parametrize("pattern", [r"(a)\1", "(?<=a)a", "(?i)A", "(" * 30 + "a?" + "){9}" * 30])
def test_what_cannot_be_followed_is_refused(monkeypatch, pattern):
    monkeypatch.setattr(patterns, "MOST_STEPS", 10_000)
    with pytest.raises(InputError, match="too intricate"):
        patterns.first_matches([pattern], ["aa"])
