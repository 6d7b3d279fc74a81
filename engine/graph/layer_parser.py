"""Parses one layer of the notation, in convscope's words or in PyTorch's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from convscope.engine.core import limits
from convscope.engine.core.arrays import Shape
from convscope.engine.core.errors import (
    ConvscopeError,
    create_syntax_error,
    quote_text,
    suggest_choice,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import normalize_to_ascii
from convscope.engine.graph.naming import INPUT_NAME, get_layer_names
from convscope.engine.layers import LAYER_TYPES, Layer, Merge
from convscope.engine.layers.base import DISPLAY_KEYWORDS, get_setting_fields
from convscope.engine.layers.settings import SETTING_FORMATS, TORCH_SETTING_NAMES

if TYPE_CHECKING:
    from convscope.engine.interop.source_code.notation_calls import CallReader

_KEYWORD_ALIASES = {word: keyword for keyword, word in DISPLAY_KEYWORDS.items()}
_KEYWORD_ALIASES |= {"fc": "dense", "cat": "concat"}
# Other libraries' terms, for suggestions that spelling similarity would not find.
_SYNONYMS = {
    "deconv": "convtranspose",
    "convolution": "conv",
    "pool": "maxpool",
    "bn": "batchnorm",
    "norm": "batchnorm",
    "swish": "silu",
    "concatenate": "concat",
    "skip": "add",
    "kernel": "kernel_size",
    "size": "kernel_size",
    "s": "stride",
    "p": "padding",
    "d": "dilation",
}


class LayerParser:
    """Accumulates the layers of one network, from lower-case text."""

    def __init__(self, network_text: str, input_shape: Shape | None) -> None:
        self.layers: list[Layer] = []
        self._network_text = network_text
        self._input_shape = input_shape
        self._defined_names = {"", INPUT_NAME}

    @cached_property
    def _call_reader(self) -> CallReader:
        """Imported on first use, so that plain notation avoids the importer's import time."""
        from convscope.engine.interop.source_code.notation_calls import CallReader

        return CallReader(self._network_text, self._input_shape)

    def append_layer(self, text: str) -> None:
        """Parse `[from NAME] LAYER [as NAME]`, or raise ConvscopeError."""
        words = text.split()
        source = name = ""
        if words[0] == "from" and len(words) > 2:
            source = _require_valid_name(words[1])
            words = words[2:]
        if words[-2:-1] == ["as"] and len(words) > 2:
            name = _require_valid_name(words[-1])
            words = words[:-2]
        if "from" in words or "as" in words:
            raise create_syntax_error(text, "from x conv 8 k=1 as y")
        if name == INPUT_NAME:
            raise ConvscopeError(_("`input` is the name of the network's input. Choose another."))
        layer = replace(self._parse_operation(words, source), name=name, source=source)
        self._define_generated_names([*layer.input_names, *layer.tied_arrays.values()])
        self._defined_names.add(name)
        self.layers.append(layer)

    def _define_generated_names(self, names: Iterable[str]) -> None:
        """Give an unnamed layer its generated name, such as `relu1`, if that is among `names`."""
        if undefined_names := set(names) - self._defined_names:
            for index, name in enumerate(get_layer_names(self.layers)[1:]):
                if name in undefined_names and not self.layers[index].name:
                    self.layers[index] = replace(self.layers[index], name=name)
                    self._defined_names.add(name)

    def _parse_operation(self, words: list[str], source: str) -> Layer:
        layer_type = LAYER_TYPES.get(_KEYWORD_ALIASES.get(words[0], words[0]))
        if layer_type and issubclass(layer_type, Merge):
            others = " ".join(words[1:]).replace(",", " ").split()
            if not others:
                raise create_syntax_error(words[0], f"relu as x | conv 8 pad=1 | {words[0]} x")
            return layer_type(tuple(map(_require_valid_name, others)))
        text = " ".join(words)
        word, *tokens = _tokenize(text)
        keyword = _KEYWORD_ALIASES.get(word, word)
        if keyword not in LAYER_TYPES or issubclass(LAYER_TYPES[keyword], Merge):
            self._check_torch_keyword(keyword)
            return self._parse_torch_call(keyword, tokens, source)
        # PyTorch's Upsample depends on the input's rank.
        if "upsample(" in text or "scale_factor" in text.partition("upsample")[2]:
            return self._parse_torch_call(keyword, tokens, source)
        try:
            return _parse_native_layer(LAYER_TYPES[keyword], word, tokens)
        except ConvscopeError as native_error:
            # PyTorch may have more parameters, or defaults: `relu inplace=True`, `dropout`.
            torch_names = self._call_reader.get_parameter_names(keyword)
            if torch_names is None:
                raise
            try:
                return self._parse_torch_call(keyword, tokens, source)
            except ConvscopeError:
                torch_only_names = set(torch_names) - set(_get_setting_names(LAYER_TYPES[keyword]))
                has_torch_name = any(token.split("=")[0] in torch_only_names for token in tokens)
                if has_torch_name or (len(tokens) > 1 and tokens[1].isdecimal()):
                    raise
                raise native_error from None

    def _check_torch_keyword(self, keyword: str) -> None:
        if self._call_reader.get_parameter_names(keyword) is None:
            keywords = [DISPLAY_KEYWORDS.get(name, name) for name in LAYER_TYPES]
            keywords += [name for name in self._call_reader.keywords if name[:3] == keyword[:3]]
            hint = _suggest_token(keyword, dict.fromkeys(keywords))
            if self._call_reader.get_parameter_names(keyword.partition("(")[0]) is not None:
                hint = _("Close each parenthesis, and put | between layers.")
            message = _("{word} is not a layer. {advice}")
            raise ConvscopeError(message.format(word=quote_text(keyword), advice=hint))

    def _parse_torch_call(self, keyword: str, tokens: Sequence[str], source: str) -> Layer:
        """Parse a module of `torch.nn`. The notation's own settings may be mixed in."""
        torch_names = self._call_reader.get_parameter_names(keyword) or []
        torch_tokens = []
        native_tokens = []
        for token in tokens:
            name, separator, value = token.partition("=")
            if not separator or name in torch_names or name not in SETTING_FORMATS:
                torch_tokens.append(token)
            elif name == "pad" and not value.isdecimal():  # it has more forms than `padding`
                native_tokens.append(token)
            elif name == "bias" or TORCH_SETTING_NAMES.get(name) in torch_names:
                torch_tokens.append(f"{TORCH_SETTING_NAMES.get(name, name)}={value}")
            else:
                native_tokens.append(token)
        layer = self._call_reader.convert_call(keyword, torch_tokens, self.layers, source)
        settings = _parse_named_settings(type(layer), keyword, native_tokens, {})
        return layer.with_settings(**settings)


def _tokenize(text: str) -> list[str]:
    """Return a layer's keyword, then its arguments, from either `conv 8 k=3` or `conv(8, k=3)`."""
    text = re.sub(r" ?([=,*]) ?", r"\1", text.removeprefix("torch.").removeprefix("nn."))
    text = re.sub(r"(?<=\d) ?x ?(?=\d)", "x", text)
    if call := re.fullmatch(r"(\w+) ?\((.*)\)", text):
        is_one_size = call[1] in LAYER_TYPES and f"{call[1]} (" in text  # maxpool (2, 3)
        if not is_one_size:
            arguments = re.findall(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,])+", call[2].replace(" ", ""))
            return [call[1], *arguments]
    text = re.sub(r"(?<=[(\[]) | (?=[)\]])", "", text)
    text = re.sub(r"^(max|avg|geo) pool", r"\1pool", text)
    # split conv8 into conv 8, but not conv2d or relu6
    if text.partition(" ")[0] not in LAYER_TYPES:
        text = re.sub(rf"^({'|'.join(LAYER_TYPES)}|linear)(?=\d)(?!\dd\b)", r"\1 ", text)
    return re.sub(r"(?:(?<=\d)|,)(?=[a-z_]+=)", " ", text).split() or [text]


def _suggest_token(token: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    return suggest_choice(_SYNONYMS[token] if _SYNONYMS.get(token) in choices else token, choices)


def _require_valid_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.]{0,99}", name) or name in ("as", "from"):
        message = _("{word} cannot be a name. Use letters, digits, dots and _.")
        raise ConvscopeError(message.format(word=quote_text(name)))
    return name


def _get_setting_names(layer_type: type[Layer]) -> dict[str, str]:
    """Return the setting for each name that may be typed: its own, and PyTorch's."""
    names = [setting.name for setting in get_setting_fields(layer_type)]
    return {typed: name for name in names for typed in (TORCH_SETTING_NAMES.get(name, name), name)}


def _parse_native_layer(layer_type: type[Layer], word: str, tokens: list[str]) -> Layer:
    """Parse the settings of a layer that was typed as `word`. A required one may be positional."""
    fields = get_setting_fields(layer_type)
    required_names = [setting.name for setting in fields if setting.default is MISSING]
    settings = {}
    for name, token in zip(required_names, tokens, strict=False):
        if "=" not in token:
            settings[name] = parse_setting(name, token, TORCH_SETTING_NAMES.get(name))
    settings = _parse_named_settings(layer_type, word, tokens[len(settings) :], settings)
    for name in required_names:
        if name not in settings:
            raise ConvscopeError(
                _("{layer} needs {name} as its first argument: {expected}.").format(
                    layer=word,
                    name=TORCH_SETTING_NAMES.get(name, name),
                    expected=_(SETTING_FORMATS[name].expected),
                )
            )
    return layer_type(**settings)


def _parse_named_settings(
    layer_type: type[Layer], word: str, tokens: Iterable[str], settings: dict[str, Any]
) -> dict[str, Any]:
    """Return `settings` with those in `tokens` added. Each token is `name=value`."""
    settings = dict(settings)
    name_by_typed_name = _get_setting_names(layer_type) if tokens else {}
    for token in tokens:
        typed_name, separator, value = token.partition("=")
        quoted_name = quote_text(typed_name)
        if (name := name_by_typed_name.get(typed_name)) is None:
            message = _("{word} is not a parameter of {layer}. {advice}")
            hint = _get_setting_hint(typed_name, list(name_by_typed_name))
            raise ConvscopeError(message.format(word=quoted_name, layer=word, advice=hint))
        if name in settings:
            raise ConvscopeError(_("{word} is set twice. Keep one.").format(word=quoted_name))
        if not separator:
            message = _("{word} needs = and a value: {expected}.")
            expected = _(SETTING_FORMATS[name].expected)
            raise ConvscopeError(message.format(word=quoted_name, expected=expected))
        settings[name] = parse_setting(name, value.strip("\"'"), typed_name)
    return settings


def _get_setting_hint(name: str, valid_names: list[str]) -> str:
    if name in LAYER_TYPES | _KEYWORD_ALIASES and name not in SETTING_FORMATS:
        return _("Put | between layers.")
    return _suggest_token(name, valid_names) if valid_names else _("It has no parameters.")


def parse_setting(name: str, text: str, typed_name: str | None = None) -> Any:
    """Parse `text` as a value of setting `name`. An error calls the setting `typed_name`."""
    setting_format = SETTING_FORMATS[name]
    text = "x".join(map(str.strip, normalize_to_ascii(text).lower().split("x")))
    try:
        return setting_format.parse(text)
    except ValueError:
        message = _("{name} cannot be {word}: it takes {expected}.").format(
            name=typed_name or name, word=quote_text(text), expected=_(setting_format.expected)
        )
        if text.isdigit() and len(text) > 8:
            message += " " + _("The limit is {count:,}.").format(count=limits.MAX_SETTING_VALUE)
        elif setting_format.choices and text.isalpha():
            message += " " + _suggest_token(text, setting_format.choices)
        raise ConvscopeError(message) from None
