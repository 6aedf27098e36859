"""The `/core/v1` API, for the Core key."""

from glac.admin.client import AdminClient

# The node routes' client. One class serves both.
SandboxAdminClient = AdminClient

__all__ = ["AdminClient", "SandboxAdminClient"]
