"""Edits the text of a YAML document by the positions of its nodes, so that every other line stays as it is."""

import re
from bisect import bisect_left
from collections.abc import Container, Sequence
from itertools import accumulate

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

type Member = tuple[Node, Node]  # the key and the value in a map; the same node twice in a list

_LINE = re.compile("[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029]|\\Z)")
_COMMA = re.compile(r"(?:\s|#[^\r\n]*)*+,")
_COMMENT = re.compile(r"[ \t]+#[^\r\n]*")
_DASH = re.compile(r"^[ \t]*-(?=\s)", re.MULTILINE)
_DELETED = "\0"  # marks a deletion; YAML does not allow this character
_EMPTIED_LINE = re.compile(r"^[ \t]*\0[ \t\0]*(?:#[^\r\n]*)?(?:\r?\n|\Z)", re.MULTILINE)
_DELETION_AT_LINE_END = re.compile(r"[ \t]*\0[ \t\0]*(?=\r?\n|\Z)")


def is_multiline(node: Node) -> bool:
    """Return whether `node` is a block collection, or spans several lines."""
    return _is_block(node) or node.start_mark.line != node.end_mark.line


def _is_block(node: Node) -> bool:
    return not isinstance(node, ScalarNode) and not getattr(node, "flow_style", False)


class YamlSource:
    """Collects edits of `text` that do not overlap. Insertions at one offset keep their order."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._line_offsets = [0, *accumulate(map(len, _LINE.findall(text)))]
        self._splices: list[tuple[int, int, str]] = []

    def build_text(self) -> str:
        """Return the edited text. A line that a deletion has emptied is removed, with its comment."""
        text, newline = self._text, "\r\n" if "\r\n" in self._text else "\n"
        for start, end, replacement in sorted(self._splices, key=lambda splice: splice[:2])[::-1]:
            text = text[:start] + replacement.replace("\n", newline) + text[end:]
        if _DELETED in text:
            text = _DELETION_AT_LINE_END.sub("", _EMPTIED_LINE.sub("", text)).replace(_DELETED, "")
        return text

    def has_comment(self, node: Node) -> bool:
        """Return whether the lines of `node` may have a comment."""
        return "#" in self._text[self._get_start(node) : self._find_line_end(node)]

    def replace_node(self, node: Node, text: str) -> None:
        """Replace a scalar or a flow collection."""
        self._splices.append((self._get_start(node), self._get_end(node), text))

    def replace_value(self, key: Node, value: Node, text: str, keeps_comment: bool = True) -> None:
        """Replace the value of `key`. The comments on the key's line and between the items of a list stay.

        Without `keeps_comment`, a value on a line of its own is removed with its comment.
        """
        is_replaced_in_place = keeps_comment or value.start_mark.line == key.end_mark.line
        if value.value != "" and not _is_block(value) and is_replaced_in_place:
            self.replace_node(value, text)
            return
        colon_end = self._text.index(":", self._get_offset(key.end_mark)) + 1
        if value.value == "":
            self._splices.append((colon_end, max(colon_end, self._get_offset(value.end_mark)), f" {text}"))
            return
        self._insert(colon_end, f" {text}")
        if isinstance(value, SequenceNode):
            self.edit_members(value, range(len(value.value)), [])
        else:
            self._delete(self._get_start(value), self._get_end(value))

    def edit_members(self, node: Node, removed: Container[int], added: Sequence[str]) -> None:
        """Remove the items or pairs of `node` with the indexes `removed`, and append the one-line texts `added`."""
        is_map = isinstance(node, MappingNode)
        members: list[Member] = node.value if is_map else [(item, item) for item in node.value]
        if not _is_block(node):
            self._edit_flow_members(node, members, removed, added)
            return
        starts = [self._get_start(first) if is_map else self._find_dash(first) for first, _ in members]
        for index, (_, last) in enumerate(members):
            if index in removed:
                self._delete(starts[index], self._find_line_end(last))
        prefix = " " * self._get_column(starts[0]) + ("" if is_map else "- ")
        self._insert(self._find_line_end(node), "".join(f"\n{prefix}{text}" for text in added))

    def wrap_in_list(self, key: Node, value: Node, added: Sequence[str]) -> None:
        """Turn the value of `key` into the first item of a list, followed by `added`."""
        start = self._get_start(value)
        if not _is_block(value):
            self._splices.insert(0, (start, start, "["))
            self._insert(self._get_end(value), "".join(f", {text}" for text in added) + "]")
            return
        column = max(key.start_mark.column, value.start_mark.column - 2)
        fits_dash = value.start_mark.column - column == 2
        dash = "- " if fits_dash else "-\n" + " " * value.start_mark.column
        self._splices.append((start - (value.start_mark.column - column), start, dash))
        self._insert(self._find_line_end(value), "".join(f"\n{' ' * column}- {text}" for text in added))

    def insert_pair(self, node: Node, text: str, after: Node | None) -> None:
        """Add the pair `text` to the map `node`: in a block, after the value `after` or else first."""
        if not _is_block(node):
            self.edit_members(node, (), [text])
            return
        first_key = node.value[0][0]
        indent = " " * first_key.start_mark.column
        if after is None:
            self._insert(self._get_start(first_key), f"{text}\n{indent}")
        else:
            self._insert(self._find_line_end(after), f"\n{indent}{text}")

    def _edit_flow_members(
        self, node: Node, members: Sequence[Member], removed: Container[int], added: Sequence[str]
    ) -> None:
        text, bracket = self._text, self._get_end(node) - 1
        spans = [(self._get_start(first), self._get_end(last)) for first, last in members]
        commas = [match.end() - 1 if (match := _COMMA.match(text, end)) else None for _, end in spans]
        for index, ((start, end), comma) in enumerate(zip(spans, commas, strict=True)):
            if index not in removed:
                continue
            if comma is not None and text[end:comma].strip(" \t"):
                self._delete(comma, comma + 1)
            elif comma is not None:
                end = comma + 1
            is_alone = index == 0 or "\n" in text[spans[index - 1][1] : start]
            if comment := _COMMENT.match(text, end):
                end = comment.end() if is_alone else end
            else:
                end += len(text[end:bracket]) - len(text[end:bracket].lstrip(" \t"))
            self._delete(start, end)

        last_kept = max((index for index in range(len(spans)) if index not in removed), default=None)
        has_trailing_comma = bool(commas) and commas[-1] is not None
        line_start = bracket - self._get_column(bracket)
        if added and last_kept is not None and commas[last_kept] is None:
            self._insert(spans[last_kept][1], ",")
        if added and not text[line_start:bracket].strip():
            column = self._get_column(spans[-1][0]) if spans else 0
            is_first_on_line = bool(spans) and not text[spans[-1][0] - column : spans[-1][0]].strip()
            indent = " " * (column if is_first_on_line else bracket - line_start + 2)
            self._insert(line_start, indent + f",\n{indent}".join(added) + "," * has_trailing_comma + "\n")
        elif added:
            is_last_kept = last_kept == len(spans) - 1
            offset = spans[-1][1] if is_last_kept and not has_trailing_comma else bracket
            needs_space = is_last_kept and text[offset - 1] != " "
            self._insert(offset, " " * needs_space + ", ".join(added))
        elif last_kept is not None and not has_trailing_comma and (comma := commas[last_kept]) is not None:
            next_start = spans[last_kept + 1][0]
            if "\n" not in text[comma:next_start]:  # that line changes anyway, so it need not end in a comma
                self._delete(comma, next_start)

    def _insert(self, offset: int, text: str) -> None:
        self._splices.append((offset, offset, text))

    def _delete(self, start: int, end: int) -> None:
        self._splices.append((start, end, _DELETED))

    def _get_offset(self, mark: yaml.Mark) -> int:
        return self._line_offsets[mark.line] + mark.column

    def _get_column(self, offset: int) -> int:
        return offset - self._text.rfind("\n", 0, offset) - 1

    def _get_start(self, node: Node) -> int:
        return self._get_offset(node.start_mark)

    def _get_end(self, node: Node) -> int:
        """Return the end of the last value. A block's own end mark is after the comments that follow it."""
        while _is_block(node):
            node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
        end = self._get_offset(node.end_mark)
        while self._text[end - 1].isspace():  # a block scalar includes the blank lines after it
            end -= 1
        return end

    def _find_line_end(self, node: Node) -> int:
        end = self._get_end(node)
        next_line = self._line_offsets[bisect_left(self._line_offsets, end)]
        return end + len(self._text[end:next_line].rstrip("\r\n"))

    def _find_dash(self, item: Node) -> int:
        matches = (_DASH.match(self._text, self._line_offsets[line]) for line in range(item.start_mark.line, -1, -1))
        return next(filter(None, matches)).end() - 1
