"""What a checkout offers to programs, as a sorted list of facts. Run in a checkout's root, it prints them."""

import inspect
import json
import os
import re
import sys
from pathlib import Path

LIMITS = ("maximum", "maxLength", "maxItems", "minimum", "minLength", "minItems", "pattern")


def schema_facts(place, schema, document, seen=()):
    """Each key, type, format, limit and enum value of a JSON schema, and `required` for a key that is."""
    if reference := schema.get("$ref"):
        if reference not in seen:
            target = document
            for part in reference.split("/")[1:]:
                target = target[part]
            yield from schema_facts(place, target, document, (*seen, reference))
        return
    types = schema.get("type", [])
    yield from (f"{place} is {type}" for type in ([types] if isinstance(types, str) else types))
    yield from (f"{place} = {value}" for value in schema.get("enum", ()))
    yield from (f"{place}.{name} is required" for name in schema.get("required", ()))
    yield from (f"{place} has {key} {schema[key]}" for key in ("format", *LIMITS) if key in schema)
    if "default" in schema and place.startswith("api"):
        yield f"{place} has default {schema['default']}"
    for name, inner in schema.get("properties", {}).items():
        yield f"{place}.{name}"
        yield from schema_facts(f"{place}.{name}", inner, document, seen)
    for inner in [*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())]:
        yield from schema_facts(place, inner, document, seen)
    if "items" in schema:
        yield from schema_facts(f"{place}[]", schema["items"], document, seen)
    if isinstance(values := schema.get("additionalProperties"), dict):
        yield from schema_facts(f"{place}{{}}", values, document, seen)


def openapi():
    from drf_spectacular.generators import SchemaGenerator

    return json.loads(json.dumps(SchemaGenerator().get_schema(public=True), default=str))


def api_facts(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"api {method.upper()} {path}"
            yield route
            yield f"{route} has id {operation['operationId']}"
            for parameter in operation.get("parameters", ()):
                yield f"{route} takes ?{parameter['name']}"
                yield f"{route} takes ?{parameter['name']} in the {parameter['in']}"
                yield from schema_facts(f"{route} takes ?{parameter['name']}", parameter.get("schema", {}), document)
                if parameter.get("required"):
                    yield f"{route} takes ?{parameter['name']} is required"
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                yield f"{route} takes {media_type}"
                yield from schema_facts(f"{route} takes body", body["schema"], document)
            for status, reply in operation["responses"].items():
                if not status.startswith("2"):
                    continue
                yield f"{route} gives {status}"
                for media_type, body in reply.get("content", {}).items():
                    yield f"{route} gives {status} as {media_type}"
                    yield from schema_facts(f"{route} gives {status}", body["schema"], document)


def protocol_facts():
    from agents import protocol

    for name in ("EnrolRequest", "Credentials", "SyncRequest", "SyncReply", "LogBatch", "LogReceipt"):
        schema = getattr(protocol, name).model_json_schema()
        yield from schema_facts(f"protocol takes {name}", schema, schema)


def command_facts(name, command):
    import click

    yield f"command {name}"
    for parameter in command.params:
        yield from (f"command {name} takes {option}" for option in parameter.opts)
        if parameter.required:
            yield f"command {name} takes {parameter.opts[-1]} is required"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            yield from command_facts(f"{name} {each}", command.get_command(context, each))


def sdk_facts():
    import gpuyard

    for name in gpuyard.__all__:
        offered = getattr(gpuyard, name)
        yield f"sdk {name}"
        yield from (f"sdk {name}.{field}" for field in getattr(offered, "__dataclass_fields__", ()))
        members = inspect.getmembers(offered, inspect.isfunction) if inspect.isclass(offered) else [("", offered)]
        for member, function in members:
            if member.startswith("_"):
                continue
            for place, parameter in enumerate(inspect.signature(function).parameters.values()):
                fact = f"sdk {name}.{member}() takes {parameter.name}"
                yield fact
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield f"{fact} at {place}"
                if parameter.default is parameter.empty and "VAR" not in parameter.kind.name:
                    yield f"{fact} is required"


def facts(document):
    from agents import cli as agent
    from gpuyard import cli as client

    settings = re.findall(r'env\.\w+\("(\w+)"', Path("portal/config/settings.py").read_text())
    commands = [*command_facts("gpuyard", client._gpuyard), *command_facts("gpuyard-agent", agent.main)]
    named = (f"setting {name}" for name in settings)
    return sorted({*api_facts(document), *protocol_facts(), *commands, *sdk_facts(), *named})


if __name__ == "__main__":
    import django

    sys.path[:1] = [".", "client"]
    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.config.settings"
    django.setup()
    print("\n".join(facts(openapi())))
