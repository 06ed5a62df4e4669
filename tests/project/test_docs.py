import doctest
import re
import shlex
import shutil

import pytest

from readers import limits
from tests.support import ROOT

DOCS = ROOT / "docs"


@pytest.fixture(autouse=True)
def demo_files():
    for file in (DOCS / "demo").glob("*.pth"):
        shutil.copy(file, ".")


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return "\n".join(found)


def test_the_python_examples():
    examples = doctest.DocTestParser().get_doctest(blocks("api.md", "pycon"), {}, "api.md", None, 0)
    assert doctest.DocTestRunner().run(examples) == (0, len(examples.examples))


def test_the_command_examples(cli):
    for example in blocks("commands.md", "console").split("$ convert ")[1:]:
        command, _, expected = example.partition("\n")
        result = cli(*shlex.split(command))
        shown = (result.out + result.err).strip()
        assert doctest.OutputChecker().check_output(expected.strip(), shown, doctest.ELLIPSIS), shown


def test_every_limit_is_stated():
    text = (DOCS / "inputs.md").read_text()
    for name, value in vars(limits).items():
        if name.isupper():
            assert any(form in text for form in (f" {value:,}", f" {value / 1e6:g} M", f" {value / 2**30:g} GiB")), name


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
