import pytest

from convscope.engine.core.errors import ConvscopeError, check_settings
from convscope.engine.core.schema import Schema, SchemaField, convert, dict_of, instance_of, integer

SCHEMA = Schema(
    {
        "seed": convert(int),
        "name": SchemaField(convert(str), missing_message="name is missing."),
        "tries": SchemaField(integer(1, 99), default=None),
        "hints": SchemaField(instance_of(bool, "false"), default=True),
        "scores": SchemaField(dict_of(int, float), default={}),
    },
    check_keys=check_settings,
)
MINIMAL_TABLE = {"seed": "7", "name": "a"}


def test_values_are_parsed_and_absent_or_null_keys_get_defaults():
    values = SCHEMA.parse(MINIMAL_TABLE | {"hints": None, "scores": {"2": "0.5"}})
    assert values == {"seed": 7, "name": "a", "tries": None, "hints": True, "scores": {2: 0.5}}


def test_false_is_not_treated_as_absent():
    assert SCHEMA.parse(MINIMAL_TABLE | {"hints": False})["hints"] is False


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tries": 0}, "tries is 0, but must be an integer from 1 to 99"),
        ({"hints": "no"}, "`hints = false`"),
        ({"hint": True}, "Did you mean 'hints'"),
        ({"name": None}, "name is missing"),
    ],
)
def test_error_names_the_key(changes, message):
    with pytest.raises(ConvscopeError, match=message):
        SCHEMA.parse(MINIMAL_TABLE | changes)


def test_required_key_without_message_raises_key_error():
    with pytest.raises(KeyError, match="seed"):
        SCHEMA.parse({"name": "a"})
