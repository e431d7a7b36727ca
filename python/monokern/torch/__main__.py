"""Runs a Python program with monokern's kernels under PyTorch."""

import argparse
import atexit
import os
import runpy
import sys

import monokern.torch


def main() -> None:
    parser = argparse.ArgumentParser("python -m monokern.torch", description=__doc__, allow_abbrev=False)
    parser.add_argument("--report", action="store_true", help="print at the end which calls monokern ran")
    parser.add_argument("--only", type=lambda names: names.split(","), help="operators, with commas between them")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("program", nargs=argparse.PARSER, help="a script and its arguments")
    options = parser.parse_args()
    sys.argv = options.program
    if not options.is_module and not os.path.exists(sys.argv[0]):
        parser.error(f"there is no file {sys.argv[0]!r}")
    try:
        monokern.torch.enable(options.only)
    except ValueError as error:
        parser.error(str(error))
    if options.report:
        atexit.register(lambda: print(monokern.torch.report(), file=sys.stderr))
    if options.is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        # Python gives a script its own folder to import from, where `-m` gave the current one.
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
