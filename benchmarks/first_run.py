"""Times training Hopper and Go1 as a whole process, with empty caches and warm ones.

python benchmarks/first_run.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 3
WAYS = {
    "Go1": ["-m", "jaxrl.train", "env=go1-flat", "out=run"],
    "Hopper": ["-m", "jaxrl.train", "env=hopper", "out=run"],
    "Hopper, from Python": ["-c", "import jaxrl; jaxrl.Trainer('hopper').run(out='run')"],
}


def seconds(words: list[str], cache: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        env, started = os.environ | {"JAXRL_CACHE_DIR": cache}, time.perf_counter()
        subprocess.run([sys.executable, *words], env=env, cwd=folder, capture_output=True, check=True)
        return time.perf_counter() - started


def main() -> None:
    print("| command | empty caches, s | warm caches, s |\n|---|---|---|")
    for name, words in WAYS.items():
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (seconds(words, cache) for _ in range(1 + ROUNDS))
        print(f"| {name} | {cold:.1f} | {statistics.median(warm):.1f} ({min(warm):.1f}–{max(warm):.1f}) |")


if __name__ == "__main__":
    main()
