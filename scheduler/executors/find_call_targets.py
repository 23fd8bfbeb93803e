"""A script for `check --strict`, which finds `call` targets without running their modules.

It runs in the step's interpreter, which may be Python 3.8, and in the jobs file's directory. Its argument is the step's
`cwd`. Standard input is a JSON list of `module:function` targets, and standard output a JSON map from each missing one
to the cause.
"""

# ruff: noqa: E402

from __future__ import annotations

import os
import sys

# The project's directory is searched only for its targets, so that it cannot shadow this script's imports.
sys.path[:] = [path for path in sys.path if path]

import ast
import json
import symtable
from importlib.machinery import ModuleSpec
from importlib.util import decode_source


def find_module(name: str) -> ModuleSpec | None:
    """Return the spec of `name`, or None. Unlike `importlib.util.find_spec`, this imports no parent package."""
    parent, search_path = name.rpartition(".")[0], None
    if loaded_spec := getattr(sys.modules.get(name) if parent else None, "__spec__", None):
        return loaded_spec  # type: ignore[no-any-return]  # such as os.path, whose parent is not a package
    if parent:
        parent_spec = find_module(parent)
        if parent_spec is None or parent_spec.submodule_search_locations is None:
            return None
        search_path = list(parent_spec.submodule_search_locations)
        # A nested namespace package reads its parent's `__path__`.
        sys.modules.setdefault(parent, type(sys)(parent)).__path__ = search_path
    return next(filter(None, (finder.find_spec(name, search_path) for finder in sys.meta_path)), None)


def describe_missing_target(target: str) -> str | None:
    """Return why the `module:function` in `target` cannot be called, or None if it may exist."""
    module, _, function = target.partition(":")
    spec = find_module(module)
    if spec is None:
        return f"there is no module named {module}"
    if not (spec.origin or "").endswith(".py"):
        return None if spec.origin else f"{module} is a directory with no __init__.py"
    with open(spec.origin or "", "rb") as file:
        source = file.read()
    try:
        tree = ast.parse(source, module)
        symbols = symtable.symtable(decode_source(source), module, "exec").get_symbols()
    except (SyntaxError, ValueError) as error:
        return f"{spec.origin} is not valid Python: {error}"
    names = {
        symbol.get_name()
        for symbol in symbols
        if symbol.is_assigned() or symbol.is_imported() or symbol.is_declared_global()
    }
    has_star_import = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    name = function.partition(".")[0]
    if name in names or "__getattr__" in names or has_star_import:
        return None
    return f"{spec.origin} does not define {name}"


if __name__ == "__main__":
    targets = json.load(sys.stdin)
    sys.path[:] = [os.getcwd(), *sys.path, sys.argv[1]]
    print(json.dumps({target: cause for target in targets if (cause := describe_missing_target(target))}))
