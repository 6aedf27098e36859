"""The product's settings, on a data directory of this test process's own."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith(("SANDSCOPE_", "GLAC_", "E2B_", "OTEL_"))]:
    del os.environ[name]
os.environ["SANDSCOPE_DATA_DIR"] = tempfile.mkdtemp(prefix="sandscope-test-")
atexit.register(shutil.rmtree, os.environ["SANDSCOPE_DATA_DIR"], ignore_errors=True)

from core.site.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
