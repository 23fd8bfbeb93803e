"""Inspects the syntax tree of a template for how it uses `steps`, `params` and `matrix`."""

from collections.abc import Iterator

from jinja2 import nodes

_PATH_LENGTHS = {"steps": 4, "params": 2, "matrix": 2}


def list_literal_keys(tree: nodes.Template, variable: str) -> list[str]:
    """Return each KEY that `tree` reads as `variable.KEY` or `variable['KEY']`."""
    paths = (get_literal_path(node, variable) for node in tree.find_all((nodes.Getattr, nodes.Getitem)))
    return [path[0] for path in paths if path and len(path) == 1]


def get_literal_path(node: nodes.Node, variable: str) -> list[str] | None:
    """Return the literal names that follow `variable` in `node`, or None if it is another expression."""
    match node:
        case nodes.Name(name=name) if name == variable:
            return []
        case nodes.Getattr(node=parent, attr=name) | nodes.Getitem(node=parent, arg=nodes.Const(value=str(name))):
            path = get_literal_path(parent, variable)
            return None if path is None else [*path, name]
    return None


def iter_type_mismatches(tree: nodes.Template) -> Iterator[tuple[str, str]]:
    """Yield a message and a fix for each use of an output, a parameter or a matrix value as a number or a boolean."""
    for comparison in tree.find_all(nodes.Compare):
        operands = [comparison.expr, *(operand.expr for operand in comparison.ops)]
        path = next(filter(None, map(_get_text_path, operands)), None)
        literal = next(filter(_is_number_or_boolean, operands), None)
        if path and isinstance(literal, nodes.Const):
            is_boolean, literal_text = isinstance(literal.value, bool), str(literal.value).lower()
            fix = (
                f"compare it with '{literal_text}'" if is_boolean else f"write {path} | {type(literal.value).__name__}"
            )
            yield f"{path} is text, so comparing it with {literal_text} does not test its value", fix
    for negation in tree.find_all(nodes.Not):
        if path := _get_text_path(negation.node):
            message = f"{path} is text, so `not` treats 'false' and '0' as true"
            yield message, f"compare it, as in {path} == 'false' or {path} == ''"


def _is_number_or_boolean(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, int | float)


def _get_text_path(node: nodes.Node) -> str | None:
    """Return the dotted name in `node` if it is an output, a parameter or a matrix value, and otherwise None."""
    return next(
        (
            ".".join((variable, *path))
            for variable, length in _PATH_LENGTHS.items()
            if (path := get_literal_path(node, variable)) and len(path) + 1 == length
        ),
        None,
    )
