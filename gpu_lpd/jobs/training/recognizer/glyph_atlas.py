"""Every mask that the plate renderer draws, so that training needs no installed fonts."""

import string
from collections import defaultdict
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.training.data.synthetic import text as synthetic_text
from gpu_lpd.jobs.training.data.synthetic.text import choose_one, sample_string
from gpu_lpd.jobs.training.recognizer.stroke_fonts import (
    draw_random_curve,
    draw_random_ideograph,
    draw_stroke_font,
)
from gpu_lpd.modeling.recognizer import (
    CHINESE_SUFFIXES,
    LATIN_CHARACTERS,
    MOROCCAN_LETTERS,
    PROVINCES,
)

GlyphAtlas = dict[str, list[np.ndarray]]
"""uint8 masks cropped to their foreground, by character or by category.

Index `i` is the same font for every digit and capital letter. The categories are `caption` and
the values of `CATEGORY_SYMBOLS`.
"""

GLYPH_HEIGHT = 48
CATEGORY_SYMBOLS = {
    "e": "emblem",
    "f": "foreign letter",
    "w": "foreign word",
    "a": "arabic word",
    "c": "cyrillic letter",
    "n": "eastern digit",
}
"""The category that each of these symbols of `text_formats` is drawn from."""
DEBIAN_PACKAGES = (
    f"{synthetic_text.DEBIAN_PACKAGES} fonts-allerta fonts-arabeyes fonts-comic-neue fonts-dosis "
    "fonts-gemunu-libre fonts-hosny-amiri fonts-jetbrains-mono fonts-kacst fonts-league-mono "
    "fonts-national-park fonts-noto-cjk fonts-ocr-b fonts-open-sans fonts-osifont fonts-paratype "
    "fonts-play fonts-urw-base35 fonts-wqy-microhei fonts-wqy-zenhei fonts-yanone-kaffeesatz"
)

_SANS_FONTS = (
    *synthetic_text.PLATE_FONTS,
    *("allerta_medium.otf", "B612-Bold.otf", "DejaVuSansCondensed-Bold.ttf", "Dosis-Bold.otf"),
    *("Dosis-SemiBold.otf", "GemunuLibre-Bold.otf", "GemunuLibre-Medium.otf", "OCRB.otf"),
    *("JetBrainsMono-Bold.ttf", "LeagueMono-CondensedSemiBold.otf", "LeagueMono-NarrowBold.otf"),
    *("LiberationMono-Bold.ttf", "NationalPark-Heavy.otf", "NationalPark-Regular.otf"),
    *("NimbusSans-Bold.otf", "NimbusSans-Regular.otf", "NimbusSansNarrow-Bold.otf", "PTN77F.ttf"),
    *("NimbusSansNarrow-Regular.otf", "OpenSans-CondBold.ttf", "OpenSans-Semibold.ttf"),
    *("osifont.ttf", "Play-Bold.otf", "Play-Regular.otf", "PTM75F.ttf", "RG2014E.ttf"),
    *("RobotoCondensed-Bold.ttf", "Roboto-Black.ttf", "URWGothic-Demi.otf", "Roboto-Medium.ttf"),
    *("LiberationSans-Bold.ttf", "NimbusSansNarrow-Bold.otf", "YanoneKaffeesatz-Medium.otf"),
)
_DISPLAY_FONTS = (
    *(font for font in synthetic_text.DISPLAY_FONTS if font != "lobster.otf"),
    *("allerta_stencil.otf", "C059-Bold.otf", "ComicNeue-Bold.otf", "DejaVuSerif-Bold.ttf"),
    *("LiberationSans-BoldItalic.ttf", "LiberationSerif-Regular.ttf", "NimbusMonoPS-Bold.otf"),
    *("NimbusRoman-Bold.otf", "P052-Bold.otf", "PTF75F.ttf", "URWBookman-Demi.otf"),
    *("LiberationSerif-BoldItalic.ttf", "NimbusSansNarrow-BoldOblique.otf"),
)
_SANS_FONT_REPEATS = 6  # their frequency, relative to a display font or a stroke font
_STROKE_FONT_COUNT = 450
_CJK_FONTS = (
    "NotoSansCJK-Bold.ttc",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
)
_SIMPLIFIED_CHINESE_FACE = 2  # in Noto's font collections
_ARABIC_FONTS = (
    *("NotoNaskhArabic-Bold.ttf", "NotoSansArabic-Regular.ttf"),
    *("Amiri-Bold.ttf", "Amiri-Regular.ttf", "DejaVuSans-Bold.ttf", "DejaVuSans.ttf"),
    *("KacstBook.ttf", "KacstOffice.ttf", "KacstOffice.ttf", "KacstTitle.ttf", "KacstLetter.ttf"),
    *("NotoNaskhArabic-Regular.ttf", "NotoSansArabic-Bold.ttf", "ae_AlArabiya.ttf", "ae_Arab.ttf"),
    *("ae_Furat.ttf", "ae_Nice.ttf", "ae_Petra.ttf", "ae_Rasheeq-Bold.ttf"),
)
# Arabic presentation forms, in visual order, need no text shaping.
_ARABIC_VARIANTS = {"ه": ("\ufeeb", "\u0640\ufeeb", "\ufeeb"), "أ": ("أ", "أ")}
_TUNISIA, _MOROCCO = "\ufeb2\ufee7\ufeee\ufe97", "\ufe8f\ufeae\ufed0\ufee4\ufedf\ufe8d"
_FOREIGN_SCRIPTS = (
    *(script for script in synthetic_text.SCRIPTS if script[0] not in synthetic_text.ARABIC_FONTS),
    (
        "NotoSansCJK-Bold.ttc",
        "가나다라마거너더러머버서어저고노도로모보소오조구누두루무부수우주하허호",
    ),
    (
        "NotoSansCJK-Bold.ttc",
        "あいうえかきくけこさすせそたちつてとなにぬねのはひふほまみむめもやゆよらりるれわ",
    ),
)
_CYRILLIC_LETTERS = "БГДЖИЛПФЦШЩЮЯΔΛΞΠΣΦΨΩ"  # and Greek; none resembles a Latin letter
_EMBLEMS = "★☀☘♠♣♥♦⚓⚑⚜✈✚✦✪✿❀❁❖♿☸☼♞♜♛☂☕✤✹❦❄⚘⚙▲◆■●✸☾♨⚖"
_CAPTIONS = (
    *("California", "Texas", "New York", "Florida", "Washington", "Illinois", "Pennsylvania"),
    *("Ohio", "Virginia", "Maryland", "Missouri", "Oregon", "Ontario", "New Jersey", "Brasil"),
    *("Sunshine State", "Garden State", "Victoria", "SP - Sao Paulo", "Republica Argentina"),
)
_CAPTION_COUNT, _CAPTION_HEIGHT = 1200, 20
_FONT_SIZE = 80


def build_glyph_atlas(rng: Generator) -> GlyphAtlas:
    """Rasterize the system fonts, and draw the stroke fonts.

    Raises:
        LpdError: A font of `DEBIAN_PACKAGES` is not installed.
    """
    atlas: GlyphAtlas = defaultdict(list)
    for font in _SANS_FONTS * _SANS_FONT_REPEATS + _DISPLAY_FONTS * 2:
        for character in LATIN_CHARACTERS:
            atlas[character].append(_rasterize_text(character, font))
    _add_stroke_fonts(rng, atlas, _STROKE_FONT_COUNT)
    for character in PROVINCES + CHINESE_SUFFIXES:
        atlas[character] = [_rasterize_text(character, font) for font in _CJK_FONTS]
    for font in _ARABIC_FONTS:
        for letter in MOROCCAN_LETTERS:
            atlas[letter] += [
                _rasterize_text(v, font) for v in _ARABIC_VARIANTS.get(letter, letter)
            ]
        atlas["arabic word"] += [_rasterize_text(w, font) for w in (_TUNISIA, _TUNISIA, _MOROCCO)]
    for font in synthetic_text.ARABIC_FONTS:
        atlas["eastern digit"] += [_rasterize_text(digit, font) for digit in "٢٣٤٦٧٨۴۵۶"]
    for font, letters in _FOREIGN_SCRIPTS:
        atlas["foreign letter"] += [_rasterize_text(letter, font) for letter in letters]
        atlas["foreign word"] += [
            _rasterize_text(sample_string(rng, letters, 2, 6), font) for _ in range(40)
        ]
    for font in ("RobotoCondensed-Medium.ttf", "LiberationSans-Bold.ttf"):
        atlas["cyrillic letter"] += [_rasterize_text(letter, font) for letter in _CYRILLIC_LETTERS]
    atlas["emblem"] = [_rasterize_text(symbol, "DejaVuSans.ttf") for symbol in _EMBLEMS]
    atlas["caption"] = [_draw_caption(rng) for _ in range(_CAPTION_COUNT)]
    return dict(atlas)


def build_stroke_atlas(rng: Generator, font_count: int) -> GlyphAtlas:
    """Draw `font_count` stroke fonts, and random strokes for all other masks. This needs no fonts.

    Plates rendered from it have valid labels for their Latin characters only.
    """
    atlas: GlyphAtlas = defaultdict(list)
    _add_stroke_fonts(rng, atlas, font_count)
    for index in range(font_count):
        words = sample_string(rng, LATIN_CHARACTERS, 4, 14)
        caption = np.hstack([np.pad(atlas[letter][index], ((0, 0), (3, 3))) for letter in words])
        atlas["caption"].append(_crop_to_height(caption, _CAPTION_HEIGHT))
    dense, sparse = (
        [_crop_to_height(draw(rng), GLYPH_HEIGHT) for _ in range(4 * font_count)]
        for draw in (draw_random_ideograph, draw_random_curve)
    )
    return (
        dict(atlas)
        | dict.fromkeys(PROVINCES + CHINESE_SUFFIXES, dense)
        | dict.fromkeys(MOROCCAN_LETTERS, sparse)
        | dict.fromkeys(CATEGORY_SYMBOLS.values(), dense + sparse)
    )


def save_glyph_atlas(atlas: GlyphAtlas, path: Path) -> None:
    """Write the atlas to the `.npz` file at `path`."""
    masks = [mask for variants in atlas.values() for mask in variants]
    np.savez_compressed(
        path,
        keys=[key for key, variants in atlas.items() for _ in variants],
        shapes=[mask.shape for mask in masks],
        pixels=np.concatenate([mask.ravel() for mask in masks]),
    )


def load_glyph_atlas(path: Path) -> GlyphAtlas:
    """Read a file that `save_glyph_atlas` wrote."""
    with np.load(path) as arrays:
        keys, shapes, pixels = arrays["keys"].tolist(), arrays["shapes"], arrays["pixels"]
    atlas: GlyphAtlas = defaultdict(list)
    masks = np.split(pixels, shapes.prod(axis=1).cumsum()[:-1])
    for key, shape, mask in zip(keys, shapes, masks, strict=True):
        atlas[key].append(mask.reshape(shape))
    return dict(atlas)


def _add_stroke_fonts(rng: Generator, atlas: GlyphAtlas, font_count: int) -> None:
    for _ in range(font_count):
        for character, mask in draw_stroke_font(rng).items():
            atlas[character].append(_crop_to_height(mask, GLYPH_HEIGHT))


def _draw_caption(rng: Generator) -> np.ndarray:
    """Draw a state name, a slogan or a dealer's name."""
    alphabet = choose_one(rng, (string.ascii_lowercase + "aeiou    ", LATIN_CHARACTERS + "   "))
    text = (
        choose_one(rng, _CAPTIONS)
        if rng.random() < 0.3
        else "M" + sample_string(rng, alphabet, 3, 20)
    )
    font = choose_one(
        rng, _SANS_FONTS + _DISPLAY_FONTS + ("lobster.otf", "KaushanScript-Regular.otf") * 4
    )
    return _rasterize_text(text.upper() if rng.random() < 0.6 else text, font, _CAPTION_HEIGHT)


@cache
def _rasterize_text(text: str, font_name: str, height: int = GLYPH_HEIGHT) -> np.ndarray:
    font = _load_font(font_name)
    image = Image.new("L", (round(font.getlength(text)) + 2 * _FONT_SIZE, 3 * _FONT_SIZE))
    ImageDraw.Draw(image).text((_FONT_SIZE, 2 * _FONT_SIZE), text, 255, font, anchor="ls")
    return _crop_to_height(np.asarray(image), height)


@cache
def _load_font(name: str) -> ImageFont.FreeTypeFont:
    index = _SIMPLIFIED_CHINESE_FACE if name.startswith("NotoSansCJK") else 0
    try:
        return ImageFont.truetype(name, _FONT_SIZE, index, layout_engine=ImageFont.Layout.BASIC)
    except OSError:
        raise LpdError(
            f"the font {name} is missing; on Debian or Ubuntu, apt-get install {DEBIAN_PACKAGES}"
        ) from None


def _crop_to_height(mask: np.ndarray, height: int) -> np.ndarray:
    """Crop `mask` to its foreground, and scale it to `height` rows."""
    x, y, crop_width, crop_height = cv2.boundingRect(mask)
    size = max(round(crop_width * height / crop_height), 1), height
    crop = mask[y : y + crop_height, x : x + crop_width]
    return cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
