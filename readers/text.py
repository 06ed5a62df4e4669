"""Words for messages. Text from a file passes through `printable` before it reaches a terminal."""

from collections.abc import Iterable


def printable(text: str, keep: str = "") -> str:
    """Escape control, format and undecodable characters, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def utf8_text(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:  # TorchScript writes binary data as text
        return data.decode("utf-8", "surrogateescape")


def shorten(text: str, width: int = 200) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def size_text(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5 or unit == "TB":
            break
        nbytes /= 1000
    return f"{nbytes:.{0 if unit == 'B' or nbytes >= 99.95 else 1}f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str], most: int = 6) -> str:
    words = list(words)
    text = ", ".join(shorten(word) for word in words[:most])
    return text if len(words) <= most else f"{text} and {len(words) - most:,} more"
