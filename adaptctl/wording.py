"""Small pieces of sentences, for findings and for error messages."""

import tomli_w


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' if count != 1 else ''}"


def some_of(items: list[str], most: int = 6) -> str:
    """A list for a sentence, cut short if it is long."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def toml_key(name: str) -> str:
    """A name as it must be typed in a dotted key."""
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")
