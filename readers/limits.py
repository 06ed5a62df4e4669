"""What a file may cost before it is refused. docs/inputs.md lists these; keep the two in step."""

from readers.errors import InputError

HEADER_BYTES = 100_000_000  # the safetensors library's own limit
JSON_ITEMS = 5_000_000
ZIP_DIRECTORY_BYTES = 40_000_000
TAR_MEMBERS = 100_000
PICKLE_OPCODES = 10_000_000
PICKLE_MEMORY = 400_000_000  # estimated while reading
SOURCE_BYTES = 2_000_000  # of one Python file that is searched
NESTING = 1000
TUPLE_NESTING = 200
ARCHIVE_NESTING = 4
TENSORS = 500_000
WALK_STEPS = 4_000_000
RANK = 32
CHUNKS = 5000  # of one distributed tensor; each is compared with all the others
GROWTH_FACTOR = 100
DECLARED_GROWTH_BYTES = 8 << 30
STREAM_GROWTH_BYTES = 1 << 30  # lower, because this one is only found by inflating


class LimitError(InputError):
    """Ends the whole read, where another fault might spoil one tensor only."""


def past(limit: int, what: str) -> LimitError:
    return LimitError(
        f"past the limit of {limit:,} {what}; the file is damaged or hostile, "
        "or must be saved again with its weights alone"
    )


def check(found: int, limit: int, what: str) -> None:
    if found > limit:
        raise past(limit, what)


def check_growth(produced: int, stored: int, through: str, allowance: int = DECLARED_GROWTH_BYTES) -> None:
    check(produced, allowance + GROWTH_FACTOR * stored, f"bytes grown from {stored:,} through {through}")
