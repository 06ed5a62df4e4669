"""The formats that we write."""

from pathlib import Path

from readers.contents import Contents
from readers.errors import UsageError
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF
from writers.formats.safetensors_file import SAFETENSORS

FORMATS: tuple[Format, ...] = (SAFETENSORS, GGUF)


def format_for(destination: Path) -> Format:
    """The format that an output's suffix picks."""
    for format in FORMATS:
        if destination.suffix.lower() in format.suffixes:
            return format
    suffixes = " or ".join(format.suffixes[0] for format in FORMATS)
    raise UsageError(f"the output's name must end in {suffixes}", path=str(destination))


def format_of(written: Contents) -> Format:
    """The format of an output that exists. Another flat file is held to safetensors' rules, which change the least."""
    return next((format for format in FORMATS if format.reader is written.reader), SAFETENSORS)
