"""Runs a Python program with monokern's kernels under PyTorch."""

import argparse
import atexit
import builtins
import os
import runpy
import sys
import types
from importlib.machinery import SourceFileLoader

import monokern.torch


def main() -> None:
    parser = argparse.ArgumentParser("python -m monokern.torch", description=__doc__, allow_abbrev=False)
    parser.add_argument("--report", action="store_true", help="print at the end which calls monokern ran")
    parser.add_argument("--only", type=lambda names: names.split(","), help="operators, with commas between them")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("program", nargs=argparse.PARSER, help="a script and its arguments")
    options = parser.parse_args()
    sys.argv = options.program[options.program[0] == "--":]
    if not options.is_module and not os.path.isfile(sys.argv[0]):
        parser.error(f"there is no file {sys.argv[0]!r}")
    try:
        monokern.torch.enable(options.only)
    except ValueError as error:
        parser.error(str(error))
    if options.report:
        atexit.register(lambda: print(monokern.torch.report(), file=sys.stderr))

    # The program stays `__main__` after its body ends, so that its classes can still be pickled then.
    program = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(program)["__builtins__"] = builtins
    if options.is_module:
        runpy._run_module_as_main(sys.argv[0])  # type: ignore[attr-defined]
    else:
        # Python gives a script its own folder to import from, where `-m` gave the current one.
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        program.__file__ = os.path.abspath(sys.argv[0])
        program.__loader__ = SourceFileLoader("__main__", program.__file__)
        with open(program.__file__, "rb") as source:
            code = compile(source.read(), program.__file__, "exec")
        exec(code, vars(program))  # noqa: S102


if __name__ == "__main__":
    main()
