"""hrleval's command line: `python run.py agent=hsd3 env=walker -m`."""

import sys

from hrleval.cli import main

if __name__ == "__main__":
    sys.exit(main())
