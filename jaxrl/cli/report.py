"""`jaxrl report` writes one HTML page that compares runs, a figure for a paper, or one table of their numbers."""

import os
from collections.abc import Sequence

from jaxrl.cli import parsing
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.settings import trusted_packages
from jaxrl.storage import outputs, tables
from jaxrl.storage.files import replace
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.report import numbers, overall, page, pooling, reading, references, searches

_USAGE = "jaxrl report DIR [DIR ...] [out=report.html | out=FIGURE.pdf | out=FILE.csv [table=NAME]] [reference=FILE]"
HELP = f"""\
usage: {_USAGE}

Compares runs on one HTML page that needs no network: learning curves, the ranking, return against each swept setting,
every other metric, the settings that differ, speed and the platform's findings.
Runs that differ only in seed are pooled. For a search it shows the verdict, the trials and which settings mattered.

  out=report.html   the file to write; one that exists is replaced
  out=FIGURE.pdf    writes only the figure over all envs: IQM against steps, final intervals and a performance profile
  out=FILE.csv      writes one table of the numbers instead
  table=NAME        of runs: members (the default), ranking, curves or overall; of searches: trials (the default),
                    comparison or importances
  reference=FILE    each env's returns that count as 0 and 1, in lines such as `hopper: [20, 3500]`; by default those
                    of its worst and its best run
  trust=PACKAGE     is allowed as in the other commands; a report calls nothing that a run names"""


def main(arguments: Sequence[str]) -> int:
    names, settings = parsing.folders_and_settings(arguments)
    trusted_packages(settings.pop("trust", None))
    if strays := settings.keys() - {"out", "table", "reference"}:
        raise unknown("setting", min(strays), ["out", "table", "reference", "trust"])
    if not names:
        raise ConfigError(f"no run folder is given: {_USAGE}")
    out = outputs.checked(settings.get("out", "report.html"), (".html", ".htm", ".csv", ".pdf"))
    is_table, table = out.suffix.lower() == ".csv", settings.get("table")
    if table and table not in numbers.TABLES:
        raise unknown("table", table, numbers.TABLES)
    if table and not is_table:
        raise ConfigError(f"table={table} picks what a CSV file holds: add out={table}.csv")
    folders = {os.path.realpath(folder.path): folder for folder in map(RunFolder, names)}
    runs = [reading.read(folder) for folder in folders.values() if not folder.holds_search]
    found = [searches.read(folder) for folder in folders.values() if folder.holds_search]
    members, ends = [member for run in runs for member in run.members], {}
    if "reference" in settings:
        if not runs or (is_table and table not in ("ranking", "overall")):
            raise ConfigError(
                "reference scales only a page, a figure, table=ranking or table=overall of runs: remove it"
            )
        ends = references.read(settings["reference"], {member.values["env"] for member in members})
    if is_table:
        replace(out, tables.as_csv(numbers.rows(table or ("members" if runs else "trials"), runs, found, ends)))
    elif out.suffix.lower() == ".pdf":
        if found:
            raise ConfigError(f"a figure has no place for the search in {found[0].name!r}: leave that out")
        from jaxrl.tools.report import figure  # Matplotlib's figures take a while to import.

        replace(out, figure.draw(overall.of(pooling.pool(members), ends)))
    else:
        replace(out, page.render(runs, found, ends))
    print(f"Saved in {os.fsencode(out).decode(errors='backslashreplace')}")
    return 0
