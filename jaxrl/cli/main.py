"""Picks the command, and turns its failures into one line and an exit status."""

import atexit
import errno
import gc
import importlib
import io
import sys
import warnings
from collections.abc import Sequence

import jaxrl
from jaxrl.cli import interrupts
from jaxrl.config.errors import ConfigError, unknown

_COMMANDS = {
    "train": "train a policy",
    "tune": "search for good settings within a time, and test the winner",
    "eval": "score a saved run, in its own env or in another",
    "report": "compare runs on one HTML page",
    "play": "render a saved policy, as .mp4 or .gif",
    "view": "watch and steer a saved policy, live in a browser",
    "export": "write a saved policy as ONNX",
    "bench": "time the env, the policy and the update, and name the bottleneck",
    "doctor": "say what on this machine would slow training down",
    "physics": "say which back end runs a MuJoCo model, how accurately and how fast",
    "list": "list the envs, algorithms, presets and physics back ends",
}
_USAGE = "\n".join(
    [
        "usage: jaxrl COMMAND [key=value ...]\n",
        *(f"  {name:8}{about}" for name, about in _COMMANDS.items()),
        "\nTry `jaxrl train env=hopper`. `jaxrl train --help` shows every setting.",
    ]
)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EACCES, errno.EPERM)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 on failure, 2 for bad input, and 130 or 143 after Ctrl-C or SIGTERM."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "help", "--version"):
        print(jaxrl.__version__ if command == "--version" else _USAGE)
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A signal may end the process without a flush, and a path may have characters that the terminal lacks.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
    _collect_less()
    with interrupts.answered() as received:
        status = _run(command, rest)
    return 128 + received[0] if received and not status else status


def _collect_less() -> None:
    """Importing and tracing make a million objects that live on, and going over them again and again takes a second.

    Young objects are collected as often as ever, so the arrays of a long run do not pile up.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def _run(command: str, rest: Sequence[str]) -> int:
    try:
        if "=" in command:
            raise ConfigError(f"a command comes before {command!r}: did you mean `jaxrl train`?")
        if command not in _COMMANDS:
            raise unknown("command", command, _COMMANDS)
        if not {"-h", "--help"} & set(rest) or command == "list":  # The list is its own help.
            return int(importlib.import_module(f"jaxrl.cli.{command}").main(rest))
        if command == "train":
            from jaxrl.cli.train_help import train_help

            print(train_help(rest))
        else:
            print(importlib.import_module(f"jaxrl.cli.{command}").HELP)
        return 0
    except ConfigError as error:
        _tell("error", error)
        return 2
    except OSError as error:
        if not _is_failed_write(error):
            raise
        _tell("error", error)
        return 1
    except KeyboardInterrupt:
        return 130


def _is_failed_write(error: OSError) -> bool:
    """Returns whether a disk or a closed pipe is to blame. Any other error, such as an env's, needs its traceback."""
    if error.errno in (*_DISK_ERRORS, errno.EPIPE):
        return True
    from jaxrl.storage.checkpoints import WriteError

    return isinstance(error, WriteError)


def _tell(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)
