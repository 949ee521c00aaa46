"""`python -m jaxrl.train` is `jaxrl train`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
