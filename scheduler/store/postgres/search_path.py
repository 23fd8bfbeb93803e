"""Validates that a PostgreSQL connection reaches the schema that its URL names, and no other project's."""

import re

from sqlalchemy import Connection

from tidegate.signals.errors import InputError

_SEARCH_PATH_OPTION = re.compile(r"(?:-c\s*|--)search[_-]path=((?:\\.|\S)+)", re.IGNORECASE)
_SESSION_SCHEMAS = """
    SELECT current_setting('search_path'),
        (SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
            WHERE pg_class.oid = to_regclass('lease')),
        current_schema()
"""


def parse_search_path(options: str) -> list[str]:
    """Return the schemas that libpq's `options` parameter names."""
    matches = _SEARCH_PATH_OPTION.findall(options)
    return _split_schemas(re.sub(r"\\(.)", r"\1", matches[-1])) if matches else []


def validate_search_path(connection: Connection, database_name: str, requested_schemas: list[str]) -> None:
    """Raise `InputError` if the session ignores `requested_schemas`, or resolves the tables in another schema."""
    if not requested_schemas:
        return
    search_path, table_schema, current_schema = connection.exec_driver_sql(_SESSION_SCHEMAS).one()
    expected_schema, actual_schema = requested_schemas[0], table_schema or current_schema
    if _split_schemas(search_path) != requested_schemas:
        raise InputError(
            f"the URL of {database_name} sets search_path to {','.join(requested_schemas)}, but the session has "
            f"{search_path}; a connection pooler probably drops `options`. Connect directly, or remove `options` and "
            "give each project its own database, or its own role with `ALTER ROLE ... SET search_path`"
        )
    if expected_schema not in (actual_schema, "$user"):
        problem = f"reaches the schema {actual_schema}" if actual_schema else "names no existing schema"
        raise InputError(
            f"the search_path in the URL of {database_name} starts with {expected_schema}, but {problem}. Set "
            f"search_path to this project's schema alone; for a new project, first run "
            f"`CREATE SCHEMA {expected_schema}`"
        )


def _split_schemas(search_path: str) -> list[str]:
    names = (name.strip() for name in search_path.split(","))
    return [name.strip('"') if name.startswith('"') else name.lower() for name in names]
