from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("logs", "0002_storage"),
    ]

    operations = [
        migrations.AddField(
            model_name="batch",
            name="counted",
            field=models.BooleanField(default=False),
        ),
        # Writers that wait for each other keep several versions of a log's row alive.
        migrations.RunSQL("ALTER TABLE logs_log SET (fillfactor = 15)", migrations.RunSQL.noop),
    ]
