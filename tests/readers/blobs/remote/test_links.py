import json
import pickle

import pytest

from readers.blobs.remote.links import concealed, revealed


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("https://host/a.pt?key=1#top", "https://host/a.pt"),
        ("HTTP://me:p@ss@host:80/a.zip@b.pt?mail=a@b", "HTTP://host:80/a.zip@b.pt"),
        ("https://host?key=/1", "https://host"),
        ("hf://org/model@v1/a.pt?token=1", "hf://org/model@v1/a.pt"),
        ("what?.pt", "what?.pt"),
    ],
)
def test_only_a_request_sees_the_secrets(typed, shown):
    source = concealed(typed)
    assert (f"{source}", repr(source), json.dumps(source)) == (shown, repr(shown), json.dumps(shown))
    for passed_on in (concealed(source), str(source), pickle.loads(pickle.dumps(source))):
        assert (passed_on, revealed(passed_on)) == (shown, typed)
