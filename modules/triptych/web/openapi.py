"""/v1/openapi.json. Routes read their bodies themselves, within the limits, so FastAPI has to be told of the models."""

from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, FastAPI
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from triptych.requests.body import Body

REFERENCE = "#/components/schemas/{model}"


class Takes(dict[str, Any]):
    """A route's `openapi_extra`, which says what its body is."""

    def __init__(self, body: type[Body], media_type: str = "application/json") -> None:
        schema = {"$ref": REFERENCE.format(model=body.__name__)}
        super().__init__(requestBody={"required": True, "content": {media_type: {"schema": schema}}})
        self.body = body


class _Describer(GenerateJsonSchema):
    def field_is_required(self, field: Any, total: bool) -> bool:
        """An object that counts as empty when it is left out is then refused for what it lacks."""
        return super().field_is_required(field, total) or bool(field["schema"].get("validate_default"))

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        """A value may fit several members, of which our discriminators pick one."""
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def describe_bodies(app: FastAPI, routers: Iterable[APIRouter]) -> None:
    extras = [getattr(route, "openapi_extra", None) for router in routers for route in router.routes]
    bodies = dict.fromkeys(extra.body for extra in extras if isinstance(extra, Takes))
    of_routes = app.openapi

    def description() -> dict[str, Any]:
        if app.openapi_schema is None:
            _, schemas = models_json_schema(
                [(body, "validation") for body in bodies], ref_template=REFERENCE, schema_generator=_Describer
            )
            of_routes().setdefault("components", {}).setdefault("schemas", {}).update(schemas["$defs"])
        return of_routes()

    app.openapi = description  # type: ignore[method-assign]
