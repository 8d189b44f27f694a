"""hrleval's command line: `python run.py agent=hsd3 env=walker -m`."""

import sys

if __name__ == "__main__":
    # A checkout can be run with any Python, and before anything has been installed.
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: hrleval needs Python 3.11 or newer, and this is " + sys.version.split()[0])
    try:
        from hrleval.cli import main
    except ModuleNotFoundError as error:
        sys.exit("error: " + str(error) + "; install hrleval's dependencies: pip install -e .")

    sys.exit(main())
