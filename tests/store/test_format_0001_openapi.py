"""The first release's routes, operation IDs, parameters and fields are a subset of the current HTTP API's."""

from tests.fixtures.format_0001.stored_project import read_fixture
from tests.web.web_server import WebServer

RELEASED_DESCRIPTION = read_fixture("openapi.json")


def list_schema_facts(description, schema, path, references=()):
    """Yield the path of each field, type and enumerated value. Component names are resolved, so they may change."""
    if reference := schema.get("$ref"):
        if reference not in references:
            component = description["components"]["schemas"][reference.rpartition("/")[2]]
            yield from list_schema_facts(description, component, path, (*references, reference))
        return
    if "type" in schema:
        yield f"{path}: {schema['type']}"
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} = {value!r}"
    children = [(path, variant) for key in ("anyOf", "oneOf", "allOf") for variant in schema.get(key, ())]
    children += [(f"{path}.{name}", field) for name, field in schema.get("properties", {}).items()]
    children += [(f"{path}[{index}]", item) for index, item in enumerate(schema.get("prefixItems", ()))]
    children += [(f"{path}[]", schema.get("items")), (f"{path}.*", schema.get("additionalProperties"))]
    for child_path, child in children:
        if isinstance(child, dict):
            yield child_path
            yield from list_schema_facts(description, child, child_path, references)


def list_api_facts(description):
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield f"{route} operationId {operation['operationId']}"
            schemas = {
                f"{parameter['in']} {parameter['name']}": parameter["schema"]
                for parameter in operation.get("parameters", ())
            }
            for name, message in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                for media_type, content in message.get("content", {}).items():
                    schemas[f"{name} {media_type}"] = content.get("schema", {})
            for name, schema in schemas.items():
                yield f"{route} {name}"
                yield from list_schema_facts(description, schema, f"{route} {name}")


def test_released_api_is_a_subset_of_the_current_api(project):
    project.write({"feed": {"period": "day", "external": True}})
    current_facts = set(list_api_facts(WebServer(project).get("/api/openapi.json")))

    # A query parameter that has become a list still accepts one value, or none.
    for fact in [fact for fact in current_facts if " query " in fact and "[]: " in fact]:
        current_facts |= {fact.replace("[]: ", ": "), fact.partition("[]")[0] + ": null"}

    assert sorted(set(list_api_facts(RELEASED_DESCRIPTION)) - current_facts) == []
