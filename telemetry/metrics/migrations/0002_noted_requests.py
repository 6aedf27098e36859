import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("metrics", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Noted",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("format", models.PositiveSmallIntegerField(default=1)),
                (
                    "app_ids",
                    django.contrib.postgres.fields.ArrayField(base_field=models.UUIDField(), size=None),
                ),
                ("requests", models.BinaryField()),
            ],
        ),
        # The rows last seconds, so compressing them is time lost.
        migrations.RunSQL(
            "ALTER TABLE metrics_noted ALTER requests SET STORAGE EXTERNAL, ALTER app_ids SET STORAGE EXTERNAL,"
            " SET (toast_tuple_target = 8160)",
            migrations.RunSQL.noop,
        ),
    ]
