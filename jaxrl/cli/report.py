"""`jaxrl report` writes one HTML page that compares runs."""

import os
from collections.abc import Sequence

from jaxrl.cli import parsing
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.storage import outputs
from jaxrl.storage.files import replace
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.report import page, reading

_USAGE = "jaxrl report DIR [DIR ...] [out=report.html]"
HELP = f"""\
usage: {_USAGE}

Compares runs on one HTML page that needs no network: learning curves, the ranking, return against each swept setting,
every other metric, the settings that differ, speed and the platform's findings.
Runs that differ only in seed are pooled.

  out=report.html   the file to write; one that exists is replaced"""


def main(arguments: Sequence[str]) -> int:
    names, settings = parsing.folders_and_settings(arguments)
    if strays := settings.keys() - {"out"}:
        raise unknown("setting", min(strays), ["out"])
    if not names:
        raise ConfigError(f"no run folder is given: {_USAGE}")
    out = outputs.checked(settings.get("out", "report.html"), (".html", ".htm"))
    folders = {os.path.realpath(folder.path): folder for folder in map(RunFolder, names)}
    replace(out, page.render([reading.read(folder) for folder in folders.values()]))
    print(f"Saved in {os.fsencode(out).decode(errors='backslashreplace')}")
    return 0
