import ast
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


@pytest.mark.parametrize("page", sorted(page.name for page in DOCS.glob("*.md") if "```console" in page.read_text()))
def test_the_command_examples(cli, page):
    for example in blocks(page, "console").split("$ convert ")[1:]:
        command, _, expected = example.partition("\n")
        result = cli(*shlex.split(command))
        shown = (result.out + result.err).strip()
        assert doctest.OutputChecker().check_output(expected.strip(), shown, doctest.ELLIPSIS), shown


LIMIT_ROWS = {
    "A header, a shard index, all tensor names, or all source code": ["HEADER_BYTES"],
    "Items in a header": ["JSON_ITEMS"],
    "A zip directory": ["ZIP_DIRECTORY_BYTES"],
    "Members of a tar archive": ["TAR_MEMBERS"],
    "Pickle opcodes in a file": ["PICKLE_OPCODES"],
    "Objects built from a pickle, by estimate": ["PICKLE_MEMORY"],
    "Nesting of containers; of tuples and calls directly in each other": ["NESTING", "TUPLE_NESTING"],
    "Archives inside each other": ["ARCHIVE_NESTING"],
    "Tensors; axes of one": ["TENSORS", "RANK"],
    "Chunks of one distributed tensor": ["CHUNKS"],
    "Steps through shared references": ["WALK_STEPS"],
    "One source file in which a definition is looked up": ["SOURCE_BYTES"],
    "Growth through views, shared tensors or zip compression": ["DECLARED_GROWTH_BYTES", "GROWTH_FACTOR"],
    "Growth through gzip, bzip2 or xz, which declare no size": ["STREAM_GROWTH_BYTES", "GROWTH_FACTOR"],
}
LIMITS = {name: value for name, value in vars(limits).items() if name.isupper()}
UNITS = {"": 1, "MB": 10**6, "GiB": 1 << 30}


def misstated(values):
    """The names whose value is not the number in their own place of the table."""
    table = (DOCS / "inputs.md").read_text().partition("| Of | Limit |\n|---|---|\n")[2].partition("\n\n")[0]
    rows = dict(re.findall(r"^\| (.*) \| (.*) \|$", table, re.MULTILINE))
    assert rows.keys() == LIMIT_ROWS.keys()
    wrong = set(values).difference(*LIMIT_ROWS.values())
    for title, names in LIMIT_ROWS.items():
        stated = re.findall(r"(\d[\d,]*) ?(MB|GiB|)", rows[title])
        for name, (number, unit) in zip(names, stated, strict=True):
            if int(number.replace(",", "")) * UNITS[unit] != values[name]:
                wrong.add(name)
    return wrong


def test_every_limit_is_stated():
    assert not misstated(LIMITS)


@pytest.mark.parametrize("name", LIMITS)
def test_a_wrong_limit_is_noticed(name):
    """Also where the wrong value is some other row's."""
    for value in {*LIMITS.values(), LIMITS[name] + 1, LIMITS[name] // 10} - {LIMITS[name]}:
        assert misstated(LIMITS | {name: value}) == {name}


def test_a_limit_without_a_row_is_noticed():
    assert misstated(LIMITS | {"NEW": 4}) == {"NEW"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            place = page.parent / file if file else page
            assert place.exists(), (page.name, file)
            assert not anchor or anchor in anchors(place), (page.name, file, anchor)


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*\.md)\) \|", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in DOCS.glob("*.md"))


def test_no_message_names_a_file_of_the_repository():
    """An installed package has none of them."""
    for path in (path for package in ("convert", "readers", "writers") for path in (ROOT / package).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for text in (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings):
            assert not re.search(r"\b(docs|tests|benchmarks)/|\w\.md\b|Makefile|pip install '?\.", str(text)), path
