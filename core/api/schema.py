"""What the OpenAPI document says of every route: its key, its errors, its name."""

import re
from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent

SECURITY_SCHEMES = {
    "CoreKey": {"type": "http", "scheme": "bearer"},
    "ProjectKey": {"type": "http", "scheme": "bearer"},
    "NodeKey": {"type": "http", "scheme": "bearer"},
    "AgentToken": {"type": "apiKey", "in": "header", "name": "X-Agent-Service-Token"},
}
_TEXT, _TEXT_OR_NULL = {"type": "string"}, {"type": "string", "nullable": True}
_FIELDS = {"message": _TEXT, "type": _TEXT, "code": _TEXT_OR_NULL, "param": _TEXT_OR_NULL}
ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "object", "required": list(_FIELDS), "properties": _FIELDS}},
}
AGENT_ERROR = {"type": "object", "properties": {"error": _TEXT, "code": _TEXT, "message": _TEXT}}


class RouteSchema(AutoSchema):
    def get_operation_id(self) -> str:
        return "_".join([self.method.lower(), *re.findall(r"[a-z0-9]+", self.path)])

    def get_tags(self) -> list[str]:
        return ["/core/v1" if self.path.startswith("/core/") else "/" + self.path.split("/")[1]]

    def get_auth(self) -> list[Any]:
        if not (name := getattr(self.view, "security", None)):
            return []
        self._component(name, ResolvedComponent.SECURITY_SCHEMA, SECURITY_SCHEMES[name])
        return [{name: []}]

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        if operation:
            name, schema = ("AgentError", AGENT_ERROR) if self.path.startswith("/api/") else ("Error", ERROR)
            reference = self._component(name, ResolvedComponent.SCHEMA, schema).ref
            operation["responses"].setdefault(
                "default",
                {"description": "An error.", "content": {"application/json": {"schema": reference}}},
            )
        return operation

    def _component(self, name: str, type: str, schema: dict[str, Any]) -> ResolvedComponent:
        component = ResolvedComponent(name=name, type=type, schema=schema, object=name)
        self.registry.register_on_missing(component)
        return component
