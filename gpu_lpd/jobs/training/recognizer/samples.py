"""The form that rendered and real training samples share: a gray crop and its CTC target."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from gpu_lpd.modeling.recognizer import ALPHABET, PROVINCES
from gpu_lpd.reading.texts import latinize, normalize_text

CROP_SIZE = (192, 80)
"""Width and height of a crop in pixels. It exceeds the patch, to leave room for pose jitter."""
CROP_PLATE_SIZE = (128, 48)
"""Width and height of the detected plate, centered in the crop."""
MAX_TEXT_LENGTH = 12
CONFUSABLE_PAIRS = ("0O", "1I")
CHARACTER_GROUPS = (*CONFUSABLE_PAIRS, PROVINCES)
"""Group `i` has the target index `CLASS_COUNT + i`, which accepts any of its characters.

Labels of real plates use the groups: pseudo-labels confuse the two pairs, and nearly all labeled
Chinese plates are from one province, which the network must not learn to expect.
"""

_INDICES = {character: index for index, character in enumerate(ALPHABET)}
_ARABIC_VARIANTS = str.maketrans("ا", "أ", "\u0640")  # a bare alif, and the tatweel


def normalize_label(text: str) -> str:
    """Spell `text` in the alphabet: capitals without separators or diacritics, such as U for ü.

    Returns:
        An encodable text. It is empty if `text` is too long or has an unsupported character.
    """
    characters = normalize_text(unicodedata.normalize("NFKC", text)).translate(_ARABIC_VARIANTS)
    label = "".join(map(latinize, characters))
    return label if is_encodable(label) else ""


def is_encodable(text: str) -> bool:
    """Return whether `text` fits in a target and has only characters of the alphabet."""
    return len(text) <= MAX_TEXT_LENGTH and set(text) <= set(ALPHABET[1:])


def encode_texts(texts: Sequence[str], *, groups: Sequence[str] = ()) -> np.ndarray:
    """Encode texts as uint8 (n, MAX_TEXT_LENGTH) class indices, padded with the blank.

    Args:
        texts: Each must satisfy `is_encodable`.
        groups: Those of `CHARACTER_GROUPS` whose members are encoded as the group.
    """
    indices = _INDICES | {
        character: len(ALPHABET) + CHARACTER_GROUPS.index(group)
        for group in groups
        for character in group
    }
    targets = np.zeros((len(texts), MAX_TEXT_LENGTH), np.uint8)
    for target, text in zip(targets, texts, strict=True):
        target[: len(text)] = [indices[character] for character in text]
    return targets
