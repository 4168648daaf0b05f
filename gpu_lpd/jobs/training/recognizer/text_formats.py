"""Registration formats of many countries, and random texts in them.

A format is a string of symbols, each optionally followed by `{count}` or `{min,max}`:

| Symbol | Meaning |
|---|---|
| `@` `#` `*` | a letter; a digit; either |
| `[...]` | one of these symbols |
| `%` `$` `&` | a Chinese province; a Chinese suffix; a Moroccan series letter |
| space `_` `-` `·` `.` `|` | a space; a wide space; separators |
| `o` `e` `s` | two round seals; an emblem; small stacked letters |
| `f` `w` `a` | a letter of another script; a word of one; an Arabic word |
| `c` `n` | a Cyrillic or Greek letter; an Eastern Arabic digit. Both are labeled unreadable |
| `(...)` `<...>` | smaller characters, aligned to the bottom; aligned to the top |
| `/` | the row break |

Any other character stands for itself.
"""

import re
import string
from functools import cache

from numpy.random import Generator

from gpu_lpd.jobs.training.data.synthetic.text import choose_one
from gpu_lpd.modeling.recognizer import CHINESE_SUFFIXES, MOROCCAN_LETTERS, PROVINCES

_RUSSIAN = "[ABEKMHOPCTYX]"

EUROPEAN = (
    *["@{1,3}o@{1,2} #{2,4}"] * 4,  # Germany
    "@{1,2}o@{2} #{2,3}[EH]",
    *["@@## @@@"] * 3,  # United Kingdom
    *("@#{1,3} @@@", "@@@ #{1,3}@{0,1}", "#{1,4} @{1,3}"),
    *("@@-###-@@", "@@-###-@@", "#{3,4} @{2,3} ##"),  # France
    *("@@e###@@", "@@ ###@@", "#### @@@", "#### @@@", "@{1,2}-####-@{1,2}"),  # Italy, Spain
    *("##-@@-##", "@@-##-@@", "##-@@@-#", "#-@@@-##", "@@-###-@", "##·##·@@"),  # NL, Portugal
    *("#-@@@-###", "@@@-###", "@@@ ###", "@@@ ##@", "@@@-####"),  # Belgium, Nordics, Greece
    *("@@ #####", "@@ ## ###", "@{2,3}e*{4,5}", "@{2,3} ###@{1,2}"),  # Norway, Denmark, Poland
    *("#@*o####", "#@# ####", "@@e###@@", "@@-###@@", "@{1,2}e#{2,4} @{1,2}"),  # CZ, SK, Austria
    *("@{1,2} #{2,3} @@@", "@@e#{3,4}-@@", "@@ #### @@", "@@·#{2,3} ###"),  # RO, HR, UA, CH
    *("## @{1,3} #{2,4}", "#{2,3}-@{1,2}-#{1,5}", "#### @@-#", "### @@@|##"),  # TR, IE, BY, KZ
    *("##-###-##", "###-##-###", "##### ### ##", "@@@ ####@"),  # Israel, Algeria, Singapore
    *[f"({_RUSSIAN})###({_RUSSIAN}{{2}})|<#{{2,3}}>"] * 3,
)
INDIAN = (
    *("@@ ## @{1,2} ####", "@@##@{1,2}####", "@@##@@####", "@@ ##@{1,2} ####", "@@-##-@{1,2}-####"),
    *("@@.##.@{1,2}.#{3,4}", "DL #@{1,3} ####", "DL#C@{1,2}####", "@@ ## #{2,4}", "## BH #### @@"),
)
VIETNAMESE = ("##@-###.##", "##@-####", "##@@-###.##")
OTHER_SCRIPTS = (
    *["#{2,3} a #{3,4}"] * 5,  # Tunisia
    *("#{2,3}f ####", "#{2,3}f ####", "#{0,1}ff ####", "## f ####", "#{4,6} a"),  # Korea, Thailand
    *("nnn n{1,3}", "n{2,4}|n{2,3}", "#### cc@", "c@ ####", "@ #{3,5}", "@e#{4,5}", "##-#{4,5}"),
)
AMERICAN = (
    *("#@@@###", "#@@@###", "@@@-####", "@@@ ####", "@@@e####", "@@@ ###", "### @@@", "@@@e###"),
    *("###e@@@", "@@#e@#@", "@@# @#@", "#@@ ####", "#@@####", "@## @@@", "@@@ @##", "@@ #####"),
    *("###-####", "### ###", "#{5,7}", "@@@@e###", "@@@####", "@@@###", "###@@@", "@#####"),
    *("*{3} *{3}", "*{3}e*{3}", "*{5,7}", "*{6,7}", "@{4,7}", "@{3,6}#{1,2}", "@{2,4} @{2,4}"),
    *("s#{4,5}", "s*{4,5}", "#{4,5}s", "#s#{4,5}", "e*{4,6}", "es*{4}", "#@ #####", "@@@-##-##"),
    *("@@-##-@@", "#@@·#@@", "@@@·###", "@{2,3} #{3,4}"),
)
BRAZILIAN = ("@@@-####", "@@@·####", "@@@·####", "@@@ ####")
MERCOSUR = ("@@@#@##", "@@@#@##", "@@ ### @@", "@@@ ####")
INDONESIAN = ("@{1,2} #{3,4} @{2,3}", "@ #### @@@", "@{1,2}_#{1,4}_@{1,2}")
CHINESE = (
    *["%@·*{5}", "%@·*{2}###", "%@·#{3}*{2}"] * 2,
    *("%@ [DF]*####", "%@e[DF]*####", "%@e#####[DF]"),  # new-energy vehicles
    *("%@·*###$", "%@·*###$", "%·@####警", "粤Z·*###[港澳]", "使###·###", "###·###使"),
)
MOROCCAN = (
    *["#####|&|#{1,2}"] * 5,
    "#{2,4}|&|#{1,2}",
    "#####|&|##",
    "##### & #{1,2}",
    "#####-&-#{1,2}",
)
TWO_ROW = (
    *["##-@#/###.##", "##-@#/####"] * 4,  # Vietnam
    *("##-@@/###.##", "##@/###.##", "##@/####"),
    *("@@ ##/@{1,2} ####", "@@##@{1,2}/####", "@@ ## @/@ ####", "@@-##/@{1,2}-####"),  # India
    *("@@.##.@{1,2}/####", "@@##@/@####", "@@##/@@@", "@@@/####", "@@@/#@##", "@@@/###"),
    *("@{1,3}o/@{1,2} #{2,4}", "@{2,3}/*{4,5}", "@@/#####", "####/@@@", "@@-/###-@@"),
    *("@@@·<##>/#{3,4}", "@{2,3}/#{3,4}", "####/@@ ##", "#{2,3}/#{3,4}", "*{2,4}/*{3,5}"),
    *("%·@/*{5}", "%·@/*###[挂学]", "% @/*{2}###", "&|#{1,2}/#{4,5}", "#{4,5}/&|#{1,2}"),
    *("w/##-####", "w ###/f ##-##", "#{2,3} a/####", "#{0,1}ff/####"),
)
UNSTRUCTURED = (
    *("*{4,9}", "*{2,4}[ -·]*{2,5}", "*{1,3}[ -]*{2,3}[ -]*{1,4}", "@{3,8}", "#{3,8}"),
    *("@{1,4}[ -·_]#{1,5}", "#{1,5}[ -·_]@{1,4}", "@{1,3}#{1,4}@{1,3}", "#{1,3}@{1,3}#{1,4}"),
    *("@{1,3} #{1,4} @{1,3}", "#{1,3} @{1,3} #{2,4}"),
)

_LETTERS = string.ascii_uppercase + "ABCDEFGHJKLMNPRSTUVWXYZ"  # many countries omit I, O and Q
_DIGITS = string.digits + "01"
_CHARACTER_SETS = {
    "@": _LETTERS,
    "#": _DIGITS,
    "*": _LETTERS + _DIGITS * 4,
    "%": PROVINCES,
    "$": CHINESE_SUFFIXES,
    "&": MOROCCAN_LETTERS + "أبدهوط" * 2 + "أب" * 3,
}
_MUTATION_PROBABILITY = 0.012  # that a letter or digit is either, so that no format is certain
_REPEAT_PROBABILITY = 0.06  # that a character is doubled, which CTC needs many examples of
_TOKEN = re.compile(r"(\[.+?\]|.)(?:\{(\d)(?:,(\d))?\})?")


def generate_text(rng: Generator, text_format: str) -> str:
    """Replace the character sets and counts of `text_format` with random characters."""
    symbols, previous_token = [""], ""
    for token, min_count, max_count in _parse_format(text_format):
        for _ in range(min_count + int(rng.random() * (max_count - min_count + 1))):
            if token not in _CHARACTER_SETS:
                symbols.append(choose_one(rng, token[1:-1]) if len(token) > 1 else token)
            elif token == previous_token and rng.random() < _REPEAT_PROBABILITY:
                symbols.append(symbols[-1])
            else:
                is_mutated = token in "@#" and rng.random() < _MUTATION_PROBABILITY
                symbols.append(choose_one(rng, _CHARACTER_SETS["*" if is_mutated else token]))
            previous_token = token
    return "".join(symbols)


@cache
def _parse_format(text_format: str) -> list[tuple[str, int, int]]:
    return [
        (token, int(min_count or 1), int(max_count or min_count or 1))
        for token, min_count, max_count in _TOKEN.findall(text_format)
    ]
