from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from servestatic import ServeStaticASGI


def serve_static(application: Any) -> Any:
    """Serves each app's static folder in place, so that an install has no collect step."""
    server = ServeStaticASGI(application, max_age=60)
    for app in apps.get_app_configs():
        if (folder := Path(app.path) / "static").is_dir():
            server.add_files(folder, prefix=settings.STATIC_URL)
    return server
