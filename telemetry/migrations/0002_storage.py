from django.db import migrations

from telemetry.tables import cascade, churning


class Migration(migrations.Migration):
    dependencies = [("telemetry", "0001_initial")]

    operations = [
        cascade("telemetry_recentsample", "session_id", "core_session"),
        cascade("telemetry_sampleblock", "session_id", "core_session"),
        cascade("telemetry_sessionfigures", "session_id", "core_session"),
        cascade("telemetry_instancefigures", "instance_id", "core_instance"),
        cascade("telemetry_hostminute", "node_id", "core_node"),
        churning("telemetry_recentsample"),
        churning("telemetry_sampleblock"),
        churning("telemetry_sessionfigures", fillfactor=50),
        churning("telemetry_instancefigures", fillfactor=50),
        churning("telemetry_hostminute"),
    ]
