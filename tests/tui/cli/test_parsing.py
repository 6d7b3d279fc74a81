import pytest

from convscope.tui.cli.parsing import COMMANDS, parse_arguments


@pytest.mark.parametrize("value", COMMANDS)
def test_option_value_is_not_parsed_as_a_command(value):
    for arguments in (["lecture", "--input", value], ["--input", value, "lecture"]):
        options = parse_arguments(arguments)
        assert (options.command, options.scene, options.input) == ("app", "lecture", value)
    options = parse_arguments(["run", "--input", value, "lecture"])
    assert (options.command, options.scene, options.input) == ("run", "lecture", value)


@pytest.mark.parametrize(
    "leading_options",
    [["--lang", "zh-Hant"], ["--lang=zh-Hant"], ["--ascii", "--theme", "light"], ["--json"]],
)
def test_common_options_may_precede_the_command(leading_options):
    options = parse_arguments([*leading_options, "run", "lecture"])
    assert (options.command, options.scene) == ("run", "lecture")


@pytest.mark.parametrize("arguments", [["lecture", "run"], ["--input", "x.png", "run", "lecture"]])
def test_misplaced_command_is_a_usage_error(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(arguments)
    assert "The command must come first: convscope run" in capsys.readouterr().err
