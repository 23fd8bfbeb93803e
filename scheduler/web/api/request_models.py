"""The API's request bodies. An unknown key is rejected, since a misspelled `dry_run` would run the request."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, StrictStr, create_model

from tidegate.scheduler.model.operation_options import (
    CancelOptions,
    ForgetOptions,
    JobActionOptions,
    MarkOptions,
    OptionField,
    ReasonOptions,
    RepairOptions,
    RerunOptions,
    ResumeOptions,
    RunOptions,
    list_option_fields,
)
from tidegate.scheduler.model.users import Role
from tidegate.scheduler.operations.dependency_entries import Upstream


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
# The `Tidegate` methods call this parameter `job` or `jobs`, and every body accepts either key.
_SELECTORS_DESCRIPTION = "One selector, or a list of them."
Selectors = Annotated[
    Names, Field([], validation_alias=AliasChoices("jobs", "job"), description=_SELECTORS_DESCRIPTION)
]
JobSelectors = Annotated[
    Names, Field([], validation_alias=AliasChoices("job", "jobs"), description=_SELECTORS_DESCRIPTION)
]


class Body(BaseModel):
    # Instance IDs and hours look like numbers, and are often sent as such.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of the `Tidegate` method, whose parameters have the fields' names."""
        return self.model_dump() | {"wait": False}


def add_options[M: type[BaseModel]](*declarations: type) -> Callable[[M], M]:
    """Return a class decorator that adds a field for each option of `declarations`, classes in `operation_options`."""
    options = [*list_option_fields(declaration) for declaration in declarations]
    fields: dict[str, Any] = {field.name: _build_model_field(field) for field in options}

    def extend_model(model: Any) -> Any:
        return create_model(model.__name__, __base__=model, **fields)

    return extend_model


def _build_model_field(field: OptionField) -> tuple[object, object]:
    option = field.option
    description = option.help + (f" Any of: {', '.join(option.choices)}." if option.choices else "")
    types_and_defaults: dict[str, tuple[object, object]] = {
        "flag": (bool, False),
        "integer": (Annotated[int, Field(ge=option.limits[0], le=option.limits[1])] | None, None),
        "text": (str | None, None),
        "assignments": (dict[str, StrictStr | StrictInt], {}),  # 1.10 would become "1.1"
        "time": (str | None, None),
        "names": (Names, []),
    }
    annotation, default = types_and_defaults[field.kind]
    return annotation, Field(default, alias=option.alias, description=description)


class _InstanceBody(Body):
    instance: str | None = Field(None, description="One instance, instead of a range.")


@add_options(RunOptions)
class Run(Body):
    job: JobSelectors
    instance: str | None = None


@add_options(RerunOptions)
class Rerun(_InstanceBody):
    jobs: Selectors


@add_options(ResumeOptions)
class Resume(_InstanceBody):
    job: JobSelectors


@add_options(RepairOptions)
class Repair(Body):
    jobs: Selectors


@add_options(MarkOptions)
class Mark(_InstanceBody):
    result: Literal["ok", "failed"]
    jobs: Selectors


@add_options(CancelOptions)
class Cancel(_InstanceBody):
    job: JobSelectors


@add_options(ReasonOptions)
class Reason(Body):
    reason: str | None = None  # for the type checker


def get_reason(body: Reason | None) -> str | None:
    """Return the `reason` of an optional body, or None."""
    return body.reason if body else None


class Rewind(Reason):
    dry_run: bool = False


class AddUser(Reason):
    user: str
    role: Role = "viewer"


@add_options(JobActionOptions)
class Pause(Body):
    job: JobSelectors


@add_options(ForgetOptions)
class Forget(Body):
    job: JobSelectors


@add_options(JobActionOptions)
class Abandon(Body):
    job: JobSelectors
    instance: str | None = None


class Prune(Reason):
    before: str


class UpstreamEntry(Body):
    """The keys of a `depends_on` entry that names a job."""

    job: str
    over: str | None = None
    hours: Names | None = None
    days: Names | None = None
    weekdays: Names | None = None
    need: str | None = None
    max_wait: str | None = None
    then: Literal["fail", "run"] | None = None


class DependencyEdit(Reason):
    version: str = Field(description="The version that was read. If the file has changed, the status is 409.")
    upstreams: list[UpstreamEntry] = Field(
        max_length=1000, description="Waits for files and commands stay as they are."
    )
    dry_run: bool = False

    def to_entries(self) -> list[Upstream]:
        """Return `upstreams` as the dependency editor's entries."""
        return [Upstream(**entry.model_dump()) for entry in self.upstreams]
