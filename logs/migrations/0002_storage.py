from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("logs", "0001_initial")]

    # The bytes are compressed already, and PostgreSQL reads a slice of a value only if it is stored as is.
    # Spare room in a page lets the counters that every write changes be updated in place.
    operations = [
        migrations.AlterField(
            "batch", "log", models.ForeignKey("logs.log", models.CASCADE, db_index=False, db_constraint=False)
        ),
        migrations.RunSQL(
            """
            ALTER TABLE logs_batch ALTER data SET STORAGE EXTERNAL;
            ALTER TABLE logs_batch SET (toast_tuple_target = 8160);
            ALTER TABLE logs_block ALTER data SET STORAGE EXTERNAL, ALTER sketch SET STORAGE EXTERNAL;
            ALTER TABLE logs_log SET (fillfactor = 45);
            ALTER TABLE logs_usage SET (fillfactor = 45);
            """,
            migrations.RunSQL.noop,
        ),
    ]
