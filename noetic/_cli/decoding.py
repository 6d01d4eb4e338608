"""Finding a text file's encoding."""

import codecs
from pathlib import Path

from charset_normalizer import from_bytes

from noetic._cli.exits import UsageError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an old Office file",
    b"%PDF-": "a PDF",
    b"\x1f\x8b": "compressed with gzip",
}
_SAMPLE_BYTES = 65_536


def encoding_of(path: Path, given: str | None) -> str:
    """Give an encoding in which the whole file decodes."""
    with path.open("rb") as file:
        head = file.read(4096)
    for signature, what in _NOT_TEXT.items():
        if head.startswith(signature):
            raise UsageError(f"{path} is {what}. Save it as CSV, JSON Lines or plain text.")
    encoding = given or _wide_encoding(head) or _narrow_encoding(path)
    try:
        with path.open(encoding=encoding) as text:
            while chunk := text.read(_SAMPLE_BYTES):
                if "\0" in chunk:
                    raise UsageError(f"{path} is not text: it has NUL bytes. Try --encoding.")
    except (UnicodeError, LookupError) as error:
        raise UsageError(f"{path} is not {encoding} text ({error}). Give --encoding.") from error
    return encoding


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _narrow_encoding(path: Path) -> str:
    """Choose between UTF-8 and Windows-1252, and refuse to guess at any other."""
    foreign, first_foreign, first_utf8 = b"", 0, 0
    # Latin-1 keeps every byte, and splits lines as the reader will.
    with path.open(encoding="latin-1") as file:
        for number, line in enumerate(file, 1):
            if line.isascii():
                continue
            data = line.encode("latin-1")
            try:
                data.decode()
                first_utf8 = first_utf8 or number
            except UnicodeDecodeError:
                first_foreign = first_foreign or number
                foreign += data[: max(0, _SAMPLE_BYTES - len(foreign))]
    if not foreign:
        return "utf-8"
    if first_utf8:
        raise UsageError(
            f"{path} mixes encodings: line {first_utf8} is UTF-8 and line {first_foreign} is not. "
            "Save it again as UTF-8, or give --encoding."
        )
    if _reads_as_western(foreign):
        return "cp1252"
    best = from_bytes(foreign).best()
    guess = f" It may be {best.encoding}." if best else ""
    raise UsageError(
        f"{path} is neither UTF-8 nor Windows-1252, from line {first_foreign}.{guess} "
        "Save it again as UTF-8, or give --encoding."
    )


def _reads_as_western(data: bytes) -> bool:
    """Other code pages, read as this one, give runs of accents or symbols inside words."""
    try:
        text = data.decode("cp1252")
    except UnicodeDecodeError:
        return False
    for before, character, after in zip(f" {text}", text, f"{text[1:]} ", strict=False):
        if character.isascii() or character in "\u2019\u2013\u2014\u2026\u00b4\u00a0\u00ad\u00b7":
            continue
        is_inside = before.isalpha() and after.isalpha()
        if is_inside and (not character.isalpha() or not (before.isascii() or after.isascii())):
            return False
        if character.isupper() and before.islower():
            return False
    return True
