"""`jaxrl report` writes one HTML page that compares runs, or one table of their numbers."""

import os
from collections.abc import Sequence

from jaxrl.cli import parsing
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.settings import trusted_packages
from jaxrl.storage import outputs, tables
from jaxrl.storage.files import replace
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.report import numbers, page, reading, searches

_USAGE = "jaxrl report DIR [DIR ...] [out=report.html | out=FILE.csv [table=NAME]]"
HELP = f"""\
usage: {_USAGE}

Compares runs on one HTML page that needs no network: learning curves, the ranking, return against each swept setting,
every other metric, the settings that differ, speed and the platform's findings.
Runs that differ only in seed are pooled. For a search it shows the verdict, the trials and which settings mattered.

  out=report.html   the file to write; one that exists is replaced
  out=FILE.csv      writes one table of the numbers instead
  table=NAME        of runs: members (the default), ranking or curves; of searches: trials (the default), comparison or
                    importances
  trust=PACKAGE     is allowed as in the other commands; a report calls nothing that a run names"""


def main(arguments: Sequence[str]) -> int:
    names, settings = parsing.folders_and_settings(arguments)
    trusted_packages(settings.pop("trust", None))
    if strays := settings.keys() - {"out", "table"}:
        raise unknown("setting", min(strays), ["out", "table", "trust"])
    if not names:
        raise ConfigError(f"no run folder is given: {_USAGE}")
    out = outputs.checked(settings.get("out", "report.html"), (".html", ".htm", ".csv"))
    is_table, table = out.suffix.lower() == ".csv", settings.get("table")
    if table and table not in numbers.TABLES:
        raise unknown("table", table, numbers.TABLES)
    if table and not is_table:
        raise ConfigError(f"table={table} picks what a CSV file holds: add out={table}.csv")
    folders = {os.path.realpath(folder.path): folder for folder in map(RunFolder, names)}
    runs = [reading.read(folder) for folder in folders.values() if not folder.holds_search]
    found = [searches.read(folder) for folder in folders.values() if folder.holds_search]
    if is_table:
        replace(out, tables.as_csv(numbers.rows(table or ("members" if runs else "trials"), runs, found)))
    else:
        replace(out, page.render(runs, found))
    print(f"Saved in {os.fsencode(out).decode(errors='backslashreplace')}")
    return 0
