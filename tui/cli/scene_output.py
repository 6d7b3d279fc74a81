"""The --out option of the commands that save a scene after long work."""

import argparse
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.paths import expand_path, get_toml_path
from convscope.engine.files.write_probe import check_file_writable
from convscope.tui.cli.console import confirm_overwrite


def validate_scene_output(options: argparse.Namespace) -> Path | None:
    """Return the --out path, checked before the work so that a typo cannot lose a run."""
    if options.out is None:
        return None
    path = expand_path(options.out)
    if not get_toml_path(path):
        raise ConvscopeError(
            _("--out {path} must end in .toml, because it is a scene file.").format(path=path)
        )
    check_file_writable(path)
    confirm_overwrite([path], options.force)
    return path
