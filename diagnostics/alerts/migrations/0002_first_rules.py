from typing import Any

from django.db import migrations

# Kind, name, threshold, hold and window. Made once, so that a rule which an operator removes stays removed.
FIRST_RULES = [
    ("memory_high", "Memory near its limit", 0.9, 120, None),
    ("oom_kill", "OOM kill", 1, 0, 900),
    ("restart_loop", "Restart loop", 3, 0, 600),
    ("node_offline", "Node offline", None, 60, None),
    ("node_disk", "Node low on disk", 0.9, 300, None),
    ("error_rate", "High 5xx rate", 0.05, 120, 300),
]


def add_rules(apps: Any, schema_editor: Any) -> None:
    for kind, name, threshold, hold, window in FIRST_RULES:
        apps.get_model("alerts", "Rule").objects.create(
            kind=kind, name=name, threshold=threshold, hold_seconds=hold, window_seconds=window
        )


class Migration(migrations.Migration):
    dependencies = [("alerts", "0001_initial")]

    operations = [migrations.RunPython(add_rules, migrations.RunPython.noop)]
