"""Subset Noto Sans CJK to the characters that can appear in a translated figure.

From the project's root, with fonttools: python -m scripts.make_font NotoSansCJK-Regular.ttc
"""

import sys

from scripts.translations import ROOT, TRANSLATED_LANGUAGES, read_catalog

FONT = ROOT / "presets/fonts/NotoSansCJK-subset.otf"


def collect_cjk_characters():
    """Return the CJK characters of all messages except lesson text, which figures never show."""
    messages = (
        message
        for language in TRANSLATED_LANGUAGES
        for message in read_catalog(language)
        if message.id
    )
    non_lesson_messages = (
        entry
        for entry in messages
        if any("lessons/" not in file for file, _line in entry.locations)
    )
    return {
        character
        for entry in non_lesson_messages
        for character in "".join(entry.string)
        if character > "\u2e7f"
    }


if __name__ == "__main__":
    from fontTools import subset

    options = [
        "--font-number=2",
        "--no-hinting",
        "--desubroutinize",  # compresses better in the wheel
        "--layout-features=",
        "--name-IDs=*",
    ]
    subset.main(
        [
            sys.argv[1],
            f"--text={''.join(collect_cjk_characters())}",
            f"--output-file={FONT}",
            *options,
        ]
    )
