"""Converts generated keys to YAML nodes, so that they are read and validated like written ones."""

from yaml import MappingNode, Node, ScalarNode, SequenceNode


def build_yaml_node(value: object, location: Node) -> Node:
    """Return `value` as YAML nodes at the position of `location`, where errors are then reported."""
    marks = location.start_mark, location.end_mark
    match value:
        case Node():
            return value
        case dict():
            pairs = [(build_yaml_node(key, location), build_yaml_node(item, location)) for key, item in value.items()]
            return MappingNode("", pairs, *marks)
        case list():
            return SequenceNode("", [build_yaml_node(item, location) for item in value], *marks)
        case None:
            return ScalarNode("", "null", *marks)
        case _:
            return ScalarNode("", str(value), *marks, style='"')
