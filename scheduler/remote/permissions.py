"""The role that each remote command and method requires. A service refuses every name that is not listed."""

from collections.abc import Mapping

from tidegate.signals.errors import InputError
lazy from tidegate.scheduler.model.users import Role, includes_role

# A command and a method of the same name share an entry.
REQUIRED_ROLES: dict[str, Role] = {
    "audit": "viewer",
    "check": "viewer",
    "deps": "viewer",
    "diff": "viewer",
    "history": "viewer",
    "jobs": "viewer",
    "logs": "viewer",
    "schedule": "viewer",
    "search_logs": "viewer",
    "show": "viewer",
    "simulate": "viewer",
    "status": "viewer",
    "summarize_history": "viewer",
    "why": "viewer",
    "abandon": "operator",
    "cancel": "operator",
    "cancel_request": "operator",
    "mark": "operator",
    "pause": "operator",
    "repair": "operator",
    "rerun": "operator",
    "resume": "operator",
    "rewind": "operator",
    "run": "operator",
    "unpause": "operator",
    "forget": "admin",
    "prune": "admin",
    "user add": "admin",
    "user list": "admin",
    "user remove": "admin",
    "add_user": "admin",
    "list_users": "admin",
    "remove_user": "admin",
}
# `check --strict` starts the jobs' interpreters, and reports which of the server's files exist.
_OPTION_ROLES: dict[tuple[str, str], Role] = {("check", "strict"): "operator"}

# With $TIDEGATE_URL set, these are refused unless `-c` is given, since they would use the wrong project's store.
LOCAL_STORE_OPERATIONS = frozenset({"backup", "migrate-store"})
LOCAL_OPERATIONS = LOCAL_STORE_OPERATIONS | {
    "completion",
    "copy_for_actor",
    "import-crontab",
    "init",
    "policy",
    "serve",
    "test",
    "worker",
}
# Without a URL, these ask the project's running service, which has the modules and the definitions in memory.
DELEGATED_COMMANDS = frozenset({"show", "status", "why"})


def authorize_operation(name: str, arguments: Mapping[str, object], actor: str, role: Role) -> None:
    """Raise `InputError` unless `role` may execute the command or method `name` with `arguments`."""
    if name not in REQUIRED_ROLES:
        raise InputError(f"a service does not execute `{name}` for remote clients")
    requirements = {name: REQUIRED_ROLES[name]} | {
        f"{name} --{option}": option_role
        for (operation, option), option_role in _OPTION_ROLES.items()
        if operation == name and arguments.get(option)
    }
    for subject, required_role in requirements.items():
        if not includes_role(role, required_role):
            raise InputError(f"`{subject}` needs the {required_role} role, and {actor} has the {role} role")
