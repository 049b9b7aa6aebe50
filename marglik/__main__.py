"""``python -m marglik`` is the ``marglik`` command."""

import sys

from marglik.cli import main

if __name__ == "__main__":
    sys.exit(main())
