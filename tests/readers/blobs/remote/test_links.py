import json
import pickle

import pytest

import convert
from convert.option_values import lora_files
from readers.blobs.remote.links import concealed, revealed
from readers.errors import UsageError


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


@pytest.mark.parametrize("wrapping", [" {}", "{}\r\n", '"{}"', "'{}'", "<{}>", "\u201c{}\u201d", '\ufeff " {} "'])
def test_a_pasted_url_is_unwrapped(server, url, cli, wrapping):
    result = cli(wrapping.format(url.replace("//", "//me:SECRET@") + "?key=SECRET"), "out.safetensors", "--json")
    assert json.loads(result.out)["source"] == url
    assert {request.query for request in server.requests} == {"key=SECRET"}


def test_no_function_gives_the_secrets_back(url):
    typed = url.replace("//", "//me:SECRET@") + "?key=SECRET"
    report = convert.convert(typed, "out.safetensors")
    found = [convert.verify(typed), convert.verify(typed, "out.safetensors"), convert.inspect(typed)]
    assert [report.source, found[0]["source"], found[1]["source"]] == [url] * 3
    assert "SECRET" not in repr([report, *found, convert.diff(typed, "out.safetensors")])


@pytest.mark.parametrize(
    "login", ["me:SE/CRET", "me:SE?CRET", "me:SE#CRET", "me:/SECRET", "me:12/SECRET", "me:a@SE/CRET", "m.e:SE/CRET"]
)
def test_a_password_that_ends_the_host_early_is_refused_unseen(server, url, cli, login):
    typed = url.replace("//", f"//{login}@") + "?mail=a@SECRET"
    for arguments in ([typed, "out.gguf"], [typed, "--to", "gguf"], ["inspect", typed, "--json"]):
        result = cli(*arguments, status=2)
        assert "%2F" in result.err
        assert "SE" not in f"{result}" and "CRET" not in f"{result}"
    assert not server.requests


@pytest.mark.parametrize("start", ["htps://", "ftp://", "https:/", "https:\\\\", "hf://"])
def test_a_mistyped_scheme_shows_no_secret(on_loopback, cli, start):
    result = cli(f"{start}me:SECRET@127.0.0.1/m.pt?key=SECRET", "out.gguf", status=None)
    assert result.status and "SECRET" not in f"{result}"


@pytest.mark.parametrize(
    "typed", ["http://nas:8080/a.zip@in.ckpt/data.pkl", "http://nas/a.tgz@b.pt", "http://me:pw@nas:80/v@1.2/m.pt"]
)
def test_an_at_sign_in_a_path_is_no_password(typed):
    assert concealed(typed) == typed.replace("me:pw@", "")


@pytest.mark.parametrize("strength", ["0,8", "0.8x", "80%", "1/2", " 0.8", "\u22120.5", "", "nan", "0.8:0.5", "1..5"])
def test_a_mistyped_strength_after_a_query_is_refused(strength):
    with pytest.raises(UsageError, match="STRENGTH") as raised:
        lora_files(f"https://host/a.safetensors?key=SECRET:{strength}")
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("query", "suffix", "strength", "warns"),
    [
        ("download=true", ":0.8", 0.8, False),
        ("download=true", ":-1E-1", -0.1, False),
        ("until=12:30", ":1", 1, False),
        ("until=12:30&key=1", "", 1, False),
        ("until=2030-01-01T12:30:00Z", "", 1, False),
        ("key=id:SECRET", ":1", 1, False),
        ("key=id:SECRET", "", 1, True),
    ],
)
def test_a_strength_after_a_query(caplog, query, suffix, strength, warns):
    url = f"https://me:pw@host:80/a.safetensors?{query}"
    for typed in (url + suffix, f'"{url}"{suffix}', f' "{url}{suffix}"'):
        (lora,) = lora_files(typed)
        assert (revealed(lora.path), lora.strength) == (url, strength)
    assert ("strength 1" in caplog.text) == warns
    assert "SECRET" not in caplog.text
