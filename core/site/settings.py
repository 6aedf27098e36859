"""Settings, all from the environment. docs/configuration.md lists them."""

import base64
import secrets
from importlib.metadata import version
from pathlib import Path

import environ
from django.core.exceptions import ImproperlyConfigured

from core.home import Home, new_key

env = environ.Env()
HOME = Home.from_environment()
VERSION = version("sandscope")

SECRET_KEY = HOME.secret("secret_key", lambda: secrets.token_urlsafe(48))
CORE_KEY = HOME.core_key
# Reads /metrics and nothing else, so that a scraper need not hold the Core key.
METRICS_KEY = HOME.secret("metrics_key", lambda: new_key("core"))
# Fernet keys. The first encrypts, and any of them decrypts.
ENCRYPTION_KEYS = (
    HOME.secret("encryption_keys", lambda: base64.urlsafe_b64encode(secrets.token_bytes(32)).decode())
    .replace(",", " ")
    .split()
)

DEBUG = False
PUBLIC_URL = env.str("SANDSCOPE_PUBLIC_URL", default="").rstrip("/")
ALLOWED_HOSTS = env.list("SANDSCOPE_ALLOWED_HOSTS", default=["*"])
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https://")
# Cookies ignore ports, so Django's usual names would clash with any other Django app on this host.
SESSION_COOKIE_NAME = "sandscope_session"
CSRF_COOKIE_NAME = "sandscope_csrf"

_interval = env.str("SANDSCOPE_SAMPLE_INTERVAL", default="").strip() or "30"
if not _interval.isdecimal() or int(_interval) < 1:
    raise ImproperlyConfigured("Set SANDSCOPE_SAMPLE_INTERVAL to a whole number of seconds, at least 1.")
SAMPLE_INTERVAL = int(_interval)
OUTBOUND_ALLOW = [cidr.strip() for cidr in env.list("SANDSCOPE_OUTBOUND_ALLOW", default=[]) if cidr.strip()]
DISCOVER = env.str("SANDSCOPE_DISCOVER", default="all").lower()
NETWORK_MONITOR = env.bool("SANDSCOPE_NETWORK_MONITOR", default=True)
GATEWAY_DOMAIN = env.str("SANDSCOPE_GATEWAY_DOMAIN", default="localhost").lower()
LOG_SIZE_CAP_BYTES = env.int("SANDSCOPE_LOG_SIZE_CAP_BYTES", default=None)
MIN_FREE_DISK_BYTES = env.int("SANDSCOPE_MIN_FREE_DISK_BYTES", default=512 * 2**20)

INSTALLED_APPS = [
    "console",
    "destinations",
    "diagnostics",
    "diagnostics.alerts",
    "diagnostics.reports",
    "telemetry",
    "telemetry.link",
    "telemetry.metrics",
    "telemetry.routing",
    "telemetry.run",
    "telemetry.shipments",
    "telemetry.traces",
    "logs",
    "core",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "core.site.middleware.finish_response",
]

ROOT_URLCONF = "core.site.urls"
APPEND_SLASH = False
LOGIN_URL = "/login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "/login"
AUTH_PASSWORD_VALIDATORS = [{"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"}]

_checkout = Path(__file__).resolve().parents[2]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # The wheel carries this folder as console/templates.
        "DIRS": [_checkout / "templates"] if (_checkout / "manage.py").exists() else [],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"

DATABASES = {"default": env.db_url_config(env.str("SANDSCOPE_DATABASE_URL", default="") or HOME.database_url)}
DATABASES["default"]["ENGINE"] = "core.site.database"
DATABASES["default"].setdefault("OPTIONS", {}).update(
    connect_timeout=5,
    keepalives_idle=10,
    keepalives_interval=5,
    keepalives_count=3,
    pool={
        "min_size": 1,
        "max_size": env.int("SANDSCOPE_DATABASE_POOL", default=20),
        "timeout": 5,
        "max_idle": 60,
        "reconnect_timeout": 5,
    },
)
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDIS_URL = env.str("SANDSCOPE_REDIS_URL", default="") or HOME.redis_url
CACHES = {"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": REDIS_URL}}
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        # A subscription is silent for as long as nothing happens, which is no reason to drop it.
        "CONFIG": {"hosts": [{"address": REDIS_URL, "socket_timeout": None}]},
    }
}
CELERY_BROKER_URL = REDIS_URL.replace("unix://", "redis+socket://", 1)
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 1

if _bucket := env.str("SANDSCOPE_S3_BUCKET", default=""):
    _blocks = {
        "BACKEND": "storages.backends.s3.S3Storage",
        "OPTIONS": {"bucket_name": _bucket, "endpoint_url": env.str("SANDSCOPE_S3_ENDPOINT", default=None)},
    }
else:
    _blocks = {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {"location": HOME.folder("blocks"), "allow_overwrite": True},
    }
STORAGES = {
    "default": _blocks,
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}

# No request body may be larger, and a route may set a lower limit. Bodies that are read whole as one
# JSON document or form get the second limit; those over the third wait on disk.
MAX_BODY_BYTES = 64 * 2**20
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 2**20
FILE_UPLOAD_MAX_MEMORY_SIZE = 4 * 2**20

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PARSER_CLASSES": ["core.api.formats.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["core.api.formats.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "core.api.formats.FirstFormat",
    "DEFAULT_SCHEMA_CLASS": "core.api.schema.RouteSchema",
    "EXCEPTION_HANDLER": "core.api.errors.handle_exception",
    "UNAUTHENTICATED_USER": None,
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Sandscope",
    "DESCRIPTION": "Observability for fleets of AI-agent sandboxes and apps.",
    "VERSION": VERSION,
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    # Enums stay in place: many fields share a name, such as `state`, without sharing values.
    "POSTPROCESSING_HOOKS": [],
}

TIME_ZONE = "UTC"
USE_I18N = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": env.str("SANDSCOPE_LOG_LEVEL", default="WARNING").upper()},
    # Django would also report each 503 that we answer on purpose.
    "filters": {
        "raised": {"()": "django.utils.log.CallbackFilter", "callback": lambda said: bool(said.exc_info)}
    },
    "loggers": {
        "django": {"level": "ERROR"},
        "django.request": {"filters": ["raised"]},
        "psycopg.pool": {"level": "ERROR"},
    },
}
