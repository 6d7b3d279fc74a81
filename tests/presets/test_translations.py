import json
import re
from collections import Counter

import pytest
from PIL import ImageFont

from convscope.engine.core.i18n import _, ngettext
from convscope.presets import course, glossary
from convscope.presets.languages import TRANSLATIONS_DIRECTORY, detect_language, set_language
from convscope.tui.cli import main
from convscope.tui.rendering.canvas import get_text_width, wrap_text
from scripts.make_font import FONT, collect_cjk_characters
from scripts.translations import TRANSLATED_LANGUAGES
from tests.support.app_driver import AppDriver
from tests.support.messages import list_messages, read_catalog

parametrize_languages = pytest.mark.parametrize("language", TRANSLATED_LANGUAGES)


def count_untranslatable_tokens(text):
    """Count the placeholders and key names in `text`."""
    return Counter(re.findall(r"\{[a-z][^{}]*\}|%\(\w+\)[sr]|%s|`[^`]+`", text))


@parametrize_languages
def test_every_message_is_translated_with_its_placeholders(language):
    catalog = {message.id: message.string for message in read_catalog(language) if message.id}
    assert set(catalog) == {message for message, _file in list_messages()}
    set_language(language)
    for english, chinese in catalog.items():
        compiled = _(english) if isinstance(english, str) else ngettext(*english, 2)
        english, chinese = (x if isinstance(x, str) else x[-1] for x in (english, chinese))
        assert chinese and count_untranslatable_tokens(chinese) == count_untranslatable_tokens(
            english
        ), english
        assert compiled == chinese, "run python -m scripts.translations"


def read_term_table(language):
    """Return the README's English term for each term in `language`, and the core English terms."""
    readme = (TRANSLATIONS_DIRECTORY / "README.md").read_text("utf-8")
    _header, *rows = re.findall(r"(?m)^\| (.+) \| (.+) \| (.+) \|$", readme)
    column = 1 + TRANSLATED_LANGUAGES.index(language)
    english_terms = {row[column]: row[0].strip("*") for row in rows}
    core_terms = {row[0].strip("*") for row in rows if row[0].startswith("**")}
    return english_terms, core_terms


def find_text_after_first_uses(lesson, terms):
    """Map each of `terms` in the translated `lesson` to the text after its first use."""
    text = "".join(
        _(part)
        for step in lesson.steps
        for part in (step.text, step.task, step.question_text, step.completion_text)
    )
    following_texts = {}
    for match in re.finditer("|".join(sorted(terms, key=len, reverse=True)), text):
        following_texts.setdefault(match[0], text[match.end() :])
    return following_texts


@parametrize_languages
def test_first_use_of_term_includes_english(language):
    english_terms, core_terms = read_term_table(language)
    assert {"kernel", "filter", "stride", "padding", "pooling", "feature map"} < core_terms
    unused_terms = set(english_terms.values())
    set_language(language)
    for lesson_id in course.get_lesson_paths():
        introduced_terms = {
            term.title
            for term in glossary.load_glossary()
            if any(step_path.startswith(f"{lesson_id}/") for step_path in term.steps)
        }
        required_terms = core_terms | introduced_terms | unused_terms
        lesson = course.load_preset_lesson(lesson_id)
        for term, following_text in find_text_after_first_uses(lesson, english_terms).items():
            english = english_terms[term]
            if english in required_terms:
                assert following_text.startswith(f"（{english}"), (lesson_id, term)
            unused_terms.discard(english)
    assert not unused_terms


@pytest.mark.parametrize(
    ("language", "expected_terms", "forbidden_terms"),
    [
        ("zh-Hans", "卷积核 网络 数据", "卷積 網路 資料 檔"),
        ("zh-Hant", "卷積核 網路 資料", "卷积 網絡 网络 數據 默認"),
    ],
)
def test_catalog_uses_regional_terms(language, expected_terms, forbidden_terms):
    text = "".join("".join(message.string) for message in read_catalog(language))
    assert all(word in text for word in expected_terms.split())
    assert not any(word in text for word in forbidden_terms.split())


@pytest.mark.parametrize(
    ("variables", "language"),
    [
        ({"LANG": "zh_CN.UTF-8"}, "zh-Hans"),
        ({"LANG": "zh_SG"}, "zh-Hans"),
        ({"LANG": "zh_TW.UTF-8"}, "zh-Hant"),
        ({"LANG": "zh_HK.Big5"}, "zh-Hant"),
        ({"LANG": "zh-Hans-HK"}, "zh-Hans"),
        ({"LANG": "fr_FR.UTF-8"}, "en"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C", "LANGUAGE": "zh_CN"}, "en"),
        ({"LANG": "en_US.UTF-8", "LC_MESSAGES": "zh_TW"}, "zh-Hant"),
        ({"LANG": "en_US.UTF-8", "LANGUAGE": "ja:zh_TW:en"}, "zh-Hant"),
    ],
)
def test_locale_selects_language(variables, language, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert detect_language() == language


def get_stride_lesson_title(capsys, *options):
    assert main(["learn", "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)["lessons"][4]["title"]


def test_language_is_persisted_and_lang_option_overrides_it(capsys, monkeypatch):
    monkeypatch.setenv("LANG", "zh_CN.UTF-8")
    assert "填充" in get_stride_lesson_title(capsys)
    set_language("en")
    app = AppDriver.start_lesson(4).press("m W").type("hant")
    assert "填補" in app.text and "size:" not in app.text
    assert "填補" in get_stride_lesson_title(capsys)
    assert get_stride_lesson_title(capsys, "--lang", "en") == "Stride and padding"


def test_help_and_errors_are_translated(capsys):
    assert main(["summary", "conv x", "--lang=zh-Hans"]) == 2
    assert "层" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["--lang", "zh-Hant", "run", "--help"])
    assert not re.search("usage|options|show this", capsys.readouterr().out)
    assert main(["run", "lecture", "--lang", "fr"]) == 2
    assert "zh-Hans" in capsys.readouterr().err


@pytest.mark.parametrize("width", range(12, 40))
def test_chinese_lines_are_full_and_never_start_with_punctuation(width):
    text = "中间的小网格是卷积核（kernel），其中的数叫权重。和是 1,234，不是矩阵乘法！"
    lines = wrap_text(text, width)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(width - 12 < get_text_width(line) <= width for line in lines[:-1])
    assert not any(line[0] in "，。！）" or line[-1] == "（" for line in lines)


def test_figures_have_a_glyph_for_every_translated_character():
    font = ImageFont.truetype(FONT, 16)
    characters = collect_cjk_characters()
    assert len(characters) > 500
    missing_glyph = bytes(font.getmask("龘"))
    assert [
        character for character in characters if bytes(font.getmask(character)) == missing_glyph
    ] == []
