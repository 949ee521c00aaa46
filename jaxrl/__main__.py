"""`python -m jaxrl` is `jaxrl`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
