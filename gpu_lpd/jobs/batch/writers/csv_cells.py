"""Escape CSV cells that a spreadsheet would convert. It infers types even for quoted cells."""

import re

# A path that needs no escape: absolute, a URL, or a non-formula with letters after a dot.
_PLAIN_PATH = re.compile(r"/|\w+://|(?![=+\-@'\s]).*\.\d?[^\W\d]", re.DOTALL)

# Month names in English, German, Dutch, French, Spanish, Portuguese and Italian locales.
_MONTH = (
    "JAN(?:V|UARY?)?|FEB(?:RUARY?)?|MAR(?:S|CH)?|APR(?:IL)?|MA[IYG]|JU[NL][EIY]?|AUG(?:UST)?|SEPT?"
    "|O[CK]T|NOV|DE[CZ]|MR[TZ]|AVR|ENE|ABR|AGO|DIC|FEV|SET|OUT|GEN|GIU|LUG|OTT|MEI"
)
_AUTO_CONVERTED_TEXT = re.compile(
    rf"\d+(?:E\d+|[AP]M?)?|\d+(?:{_MONTH})\d*|(?:{_MONTH})\d+|TRUE|FALSE|WAHR|FALSCH|VRAI|FAUX|.*\W.*",
    re.IGNORECASE | re.DOTALL,
)
# A name without a suffix, such as a camera's: `entry` or `gate-2`, but not `May-12`.
_PLAIN_NAME = re.compile(rf"(?!(?:{_MONTH}).*\d)[^\W\d][\w-]*", re.IGNORECASE)


def escape_path_cell(name: str) -> str:
    """Return `name`, prefixed with `./` if it could be parsed as a formula, number or date."""
    if _PLAIN_PATH.match(name):
        return name
    is_text = _PLAIN_NAME.fullmatch(name) and not _AUTO_CONVERTED_TEXT.fullmatch(
        name.replace("-", "")
    )
    return name if is_text else f"./{name}"


def escape_text_cell(text: str | None) -> str | None:
    """Return `text`, as `="007123"` if it could be parsed as a formula, number or date."""
    if text is None or not _AUTO_CONVERTED_TEXT.fullmatch(text):
        return text
    return '="{}"'.format(text.replace('"', '""'))
