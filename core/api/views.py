"""The base views: one for each kind of key."""

from typing import Any

from rest_framework.request import Request
from rest_framework.serializers import BaseSerializer
from rest_framework.views import APIView

from core import keys
from core.audit import CORE_KEY_HOLDER, Actor
from core.errors import ApiError, Forbidden, Unauthorized
from core.models import Key, Project


def bearer(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def validated(serializer: type[BaseSerializer], data: Any, *, partial: bool = False) -> Any:
    checked = serializer(data=data, partial=partial)
    checked.is_valid(raise_exception=True)
    return checked.validated_data


class PublicView(APIView):
    # The name of its security scheme in the OpenAPI document.
    security: str | None = None
    http_method_names = ["get", "head", "post", "put", "patch", "delete"]

    def error_body(self, error: ApiError) -> Any:
        return error.envelope()


class CoreView(PublicView):
    """A `/core/v1` route, for the Core key."""

    security = "CoreKey"
    actor = CORE_KEY_HOLDER

    def perform_authentication(self, request: Request) -> None:
        if not keys.is_core_key(bearer(request.headers.get("Authorization", ""))):
            raise Unauthorized("Send the Core key as a bearer token.", code="invalid_admin_key")


class ProjectView(PublicView):
    """A `/v1` route, for a project key."""

    security = "ProjectKey"
    read_scope: str = Key.Scope.READ
    write_scope: str = Key.Scope.WRITE
    # A view that sets this must itself confine such a token to `key.session_id`.
    takes_session_tokens = False

    key: Key
    project: Project
    actor: Actor

    def secret(self, request: Request) -> str:
        return bearer(request.headers.get("Authorization", ""))

    def find_key(self, secret: str) -> Key | None:
        return keys.find_key(secret)

    def perform_authentication(self, request: Request) -> None:
        key = self.find_key(self.secret(request))
        if key is None:
            raise Unauthorized("The project key is missing, unknown or revoked.")
        self.key, self.project, self.actor = key, key.project, Actor("key", str(key.id))

    def check_permissions(self, request: Request) -> None:
        scope = self.read_scope if request.method in ("GET", "HEAD") else self.write_scope
        if not self.key.allows(scope):
            raise Forbidden(f"This needs a key with the {scope} scope.")
        if self.key.session_id and not self.takes_session_tokens:
            raise Forbidden("A session's token can only write that session's data.")
