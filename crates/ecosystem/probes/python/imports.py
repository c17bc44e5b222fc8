"""Imports the accused file. Exits 86 if that needs a package that is not installed, and 87 if it fails otherwise."""

import importlib
import sys
import traceback
from importlib.metadata import PackageNotFoundError
from pathlib import Path

LACKING = 86
UNLOADABLE = 87


def is_in_tree(module: str) -> bool:
    return any(Path().rglob(module)) or any(Path().rglob(module + ".py"))


def main(path: Path) -> int:
    root = path.resolve().parent
    names = [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").exists():
        names.insert(0, root.name)
        root = root.parent
    sys.path[:0] = [str(root), ".", "src"]
    try:
        importlib.import_module(".".join(names))
    except PackageNotFoundError as error:
        print(f"\nthe installed Python package `{error.name}`")
        return LACKING
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module and not is_in_tree(module):
            print(f"\nthe Python module `{module}`")
            return LACKING
    except Exception as error:  # noqa: BLE001 - the project's code may raise anything
        print("\n" + traceback.format_exception_only(type(error), error)[-1].strip())
        return UNLOADABLE
    return 0


sys.exit(main(Path(sys.argv.pop())))
