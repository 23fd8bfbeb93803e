"""Jinja with bounded time and memory. Jinja's own sandbox restricts only what a template can access.

The size of every computed value is subtracted from a fixed budget, which bounds loops and repeated doubling. Operations
that could build a huge value in one call are checked beforehand, or are unavailable.
"""

import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, Sequence, ValuesView
from contextlib import contextmanager
from datetime import timedelta
from functools import wraps
from string import Formatter
from typing import Any

from jinja2 import StrictUndefined, TemplateError, Undefined, meta, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.tests import test_divisibleby, test_even, test_odd
from jinja2.visitor import NodeTransformer

from tidegate.scheduler.templates.static_analysis import get_literal_path, iter_type_mismatches, list_literal_keys
from tidegate.signals.errors import InputError

_MAX_SOURCE = 20_000
_MAX_OUTPUT = 100_000
_MAX_COST = 4096  # of one value; a call such as `replace` can square it before its result is measured
_MAX_WIDTH = 999
_BUDGET = 50_000
# Not identifiers, so a template cannot name them.
_BUDGET_KEY, _COST_FILTER = "remaining budget", "consume budget"

_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)
_FILTERS = """abs capitalize count d default first float format int join last length list lower max min replace
    reverse round sort string sum title tojson trim truncate unique upper urlencode""".split()  # noqa: SIM905
_PADDING = frozenset({"center", "ljust", "rjust", "zfill"})
_ATTRIBUTES = _PADDING.union(
    # text, maps, `loop` and `window`
    """capitalize endswith format join lower lstrip partition removeprefix removesuffix replace rpartition rsplit
    rstrip split startswith strip title upper get items keys values first index index0 last length start end""".split(),  # noqa: SIM905
    # times and the intervals between them
    """add astimezone at date day day_of_week day_of_year days days_in_month end_of first_of float_timestamp hour
    hours in_days in_hours in_minutes in_seconds in_timezone in_tz int_timestamp is_dst is_leap_year isocalendar
    isoformat isoweekday last_of microsecond minute minutes month naive name offset offset_hours on
    quarter second seconds set start_of strftime subtract time timestamp timezone timezone_name toordinal
    total_seconds tzname utcoffset week week_of_month week_of_year weekday year""".split(),  # noqa: SIM905
)
_TO_STRING = re.compile(r"to_\w+_string")
_WIDE_PERCENT = re.compile(r"%[-+ #.\d]{0,12}(?:[*(]|\d{4}|[-+ #.\d]{12})")


class BoundedTemplate:
    def __init__(self, source: str) -> None:
        with _translate_errors():
            if len(source) > _MAX_SOURCE:
                raise SecurityError(f"it is longer than the limit of {_MAX_SOURCE:,} characters")
            tree = _ENVIRONMENT.parse(source)
            self.literal_keys = {name: list_literal_keys(tree, name) for name in ("steps", "params", "matrix")}
            self.type_mismatches = list(iter_type_mismatches(tree))
            tree = _CostInstrumenter().visit(tree).set_environment(_ENVIRONMENT)
            self.names = frozenset(meta.find_undeclared_variables(tree))
            self._template = _ENVIRONMENT.from_string(tree)

    def render(self, variables: dict[str, Any]) -> str:
        """Return the output for `variables`. Raise InputError if rendering fails or exceeds a limit."""
        text = ""
        with _translate_errors():
            for chunk in self._template.generate({**variables, _BUDGET_KEY: [_BUDGET]}):
                text += chunk
                if len(text) > _MAX_OUTPUT:
                    raise SecurityError(f"its result is longer than the limit of {_MAX_OUTPUT:,} characters")
            if b"\0" in text.encode():
                raise SecurityError("its result contains a NUL character")
        return text


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RecursionError, SyntaxError, MemoryError:  # Python's own limits on the compiled code
        raise InputError("the template is nested too deeply") from None
    except Exception as error:  # an expression can raise anything
        reason = error.message if isinstance(error, TemplateError) else f"{type(error).__name__}: {error}"
        raise InputError(f"the template cannot be rendered: {reason}") from None


class _CostInstrumenter(NodeTransformer):
    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        """Return the instrumented node. A value that is only printed may exceed the limit on computed values."""
        node.nodes = [
            child if get_literal_path(child, "steps") or get_literal_path(child, "params") else self.visit(child)
            for child in node.nodes
        ]
        return node

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if (isinstance(node, nodes.Stmt) and not isinstance(node, _STATEMENTS)) or getattr(node, "recursive", False):
            raise SecurityError("the only tags are `if`, `for` (not recursive) and `set name = value`")
        if isinstance(node, nodes.Filter) and node.name not in _FILTERS:
            raise SecurityError(f"there is no filter {node.name!r}; the filters are {', '.join(_FILTERS)}")
        node = super().generic_visit(node)
        is_value = isinstance(node, nodes.Expr) and not isinstance(node, nodes.Slice | nodes.TemplateData | nodes.NSRef)
        if is_value and getattr(node, "ctx", "load") == "load":
            return nodes.Filter(node, _COST_FILTER, [], [], None, None, lineno=node.lineno)
        return node


def _compute_cost(value: object) -> int:
    if isinstance(value, (str, range)):
        return 1 + len(value)
    if isinstance(value, int):
        return 1 + value.bit_length() // 3
    if isinstance(value, (list, tuple, ItemsView, KeysView, ValuesView)):
        return 1 + sum(map(_compute_cost, value))
    if isinstance(value, dict):
        return _compute_cost(value.items())
    if isinstance(value, timedelta):  # a pendulum interval can be looped over, day by day
        return 1 + abs(value.days)
    return 1


@pass_context
def _consume_budget(context: Context, value: object) -> object:
    cost = _compute_cost(value)
    remaining = context.parent[_BUDGET_KEY]
    remaining[0] -= cost
    if cost > _MAX_COST or remaining[0] < 0:
        raise _build_size_error()
    return value


def _build_size_error() -> SecurityError:
    return SecurityError("it loops too often or makes too large a value; do this work in the step itself")


def _check_widths(arguments: Sequence[object]) -> None:
    if any(isinstance(argument, int) and abs(argument) > _MAX_WIDTH for argument in arguments):
        raise _build_size_error()


def _check_percent_format(text: object) -> None:
    if _WIDE_PERCENT.search(str(text)):
        raise SecurityError(f"a % format takes values by position, and a written width of at most {_MAX_WIDTH}")


def _wrap_with_check(function: Callable[..., Any], check: Callable[[tuple[Any, ...]], None]) -> Callable[..., Any]:
    @wraps(function)
    def call_checked(*args: Any, **kwargs: Any) -> Any:
        check((*args, *kwargs.values()))
        return function(*args, **kwargs)

    return call_checked


def _check_json_indent(arguments: Sequence[object]) -> None:
    if len(arguments) > 2:  # after the context and the value
        raise SecurityError("`tojson` takes no arguments")


def _validate_output_value(value: object) -> object:
    """Return `value`, unless it is an iterator or a function, which would print as a memory address."""
    if isinstance(value, Iterator):
        raise SecurityError("it prints an unfinished sequence; add a filter such as `join(',')`")
    if callable(value) and not isinstance(value, Undefined):
        raise SecurityError("it prints a function; call it, as in window.start.to_date_string()")
    return value


class _Environment(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self) -> None:
        super().__init__(
            undefined=StrictUndefined, keep_trailing_newline=True, optimized=False, finalize=_validate_output_value
        )
        self.globals = {"range": range}
        self.filters[_COST_FILTER] = _consume_budget
        self.filters["format"] = _wrap_with_check(self.filters["format"], lambda args: _check_percent_format(args[0]))
        self.filters["round"] = _wrap_with_check(self.filters["round"], lambda args: _check_widths(args[1:]))
        self.filters["tojson"] = _wrap_with_check(self.filters["tojson"], _check_json_indent)
        # These apply `%` to whatever they are given, which would format a text.
        for name, test in (("odd", test_odd), ("even", test_even), ("divisibleby", test_divisibleby)):
            self.tests[name] = _wrap_with_check(test, lambda args: _check_percent_format(args[0]))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr in _ATTRIBUTES or _TO_STRING.fullmatch(attr) is not None

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        wrapped = super().wrap_str_format(value)
        if wrapped and any(re.search(r"\{|\d{4}", spec or "") for _, _, spec, _ in Formatter().parse(value.__self__)):
            raise SecurityError(f"a format takes a written width of at most {_MAX_WIDTH}")
        return wrapped

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(function, "__name__", None) in _PADDING:
            _check_widths(args)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            _check_percent_format(left)
        elif operator == "**" and isinstance(right, int) and _compute_cost(left) * right > _MAX_COST:
            raise _build_size_error()
        elif operator == "*":
            for repeated, count in ((left, right), (right, left)):
                is_repeat = isinstance(repeated, str | list | tuple) and isinstance(count, int)
                if is_repeat and len(repeated) * count > _MAX_COST:
                    raise _build_size_error()
        return super().call_binop(context, operator, left, right)


_ENVIRONMENT = _Environment()
