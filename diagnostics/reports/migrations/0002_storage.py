from django.db import migrations

from telemetry.tables import cascade, churning


class Migration(migrations.Migration):
    dependencies = [("reports", "0001_initial")]

    operations = [
        cascade("reports_milestone", "session_id", "core_session"),
        cascade("reports_milestone", "instance_id", "core_instance"),
        cascade("reports_activity", "session_id", "core_session"),
        cascade("reports_computeday", "project_id", "core_project"),
        churning("reports_activity", fillfactor=50),
        churning("reports_computeday", fillfactor=70),
    ]
