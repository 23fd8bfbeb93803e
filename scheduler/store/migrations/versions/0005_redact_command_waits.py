"""Replace the text of `command` waits in stored reasons, request messages, alerts and audit entries."""

import json
import re
from collections.abc import Callable

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_PREFIX = "the command "


def upgrade() -> None:
    labels = _read_labels_by_text()
    if not labels:
        return
    pattern = re.compile("|".join(map(re.escape, sorted(labels, key=len, reverse=True))))

    def redact_text(text: str) -> str:
        return pattern.sub(lambda match: labels[match[0]], text)

    def redact_json(text: str) -> str:
        def redact_string(match: re.Match[str]) -> str:
            return json.dumps(redact_text(json.loads(match[0])))

        return re.sub(r'"(?:[^"\\]|\\.)*"', redact_string, text)

    _rewrite_column("executions", ["job_id", "boundary", "number"], "reason", redact_text)
    _rewrite_column("requests", ["id"], "message", redact_text)
    _rewrite_column("audit", ["id"], "detail", redact_text)
    _rewrite_column("alerts", ["key"], "event", redact_json)


def _read_labels_by_text() -> dict[str, str]:
    """Format 0001 never deleted a definition, so every command that was ever waited for is among them."""
    labels = {}
    for body in op.get_bind().scalars(sa.text("SELECT body FROM definitions")):
        commands = [wait["command"] for wait in json.loads(body).get("waits", ()) if "command" in wait]
        for number, command in enumerate(commands, 1):
            text = _PREFIX + (command if isinstance(command, str) else " ".join(command))
            labels[text] = "its `depends_on` command" + (f" {number} of {len(commands)}" if len(commands) > 1 else "")
    return labels


def _rewrite_column(table_name: str, key_names: list[str], column_name: str, redact: Callable[[str], str]) -> None:
    table = sa.table(table_name, *map(sa.column, [*key_names, column_name]))
    connection = op.get_bind()
    rows = connection.execute(sa.select(table).where(table.c[column_name].like(f"%{_PREFIX}%"))).all()
    for *key, text in rows:
        is_row = [table.c[name] == value for name, value in zip(key_names, key, strict=True)]
        connection.execute(table.update().where(*is_row).values({column_name: redact(text)}))
