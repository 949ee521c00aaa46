"""How long the commands take that train nothing, and the platform check once JAX has started.

python benchmarks/startup.py
"""

import functools
import statistics
import subprocess
import sys
import timeit

import jax

from jaxrl.machine import description, findings


def main() -> None:
    jax.devices()
    first = timeit.timeit(lambda: findings.check(description.describe()), number=1)
    print(f"| what | seconds |\n|---|---|\n| the platform check | {first:.3f} |")
    for words in ("--help", "list", "train env=hoper"):
        run = functools.partial(subprocess.run, [sys.executable, "-m", "jaxrl", *words.split()], capture_output=True)
        print(f"| `jaxrl {words}` | {statistics.median(timeit.repeat(run, number=1, repeat=5)):.2f} |")


if __name__ == "__main__":
    main()
