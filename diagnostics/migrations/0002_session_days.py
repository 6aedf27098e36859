import django.db.models.deletion
from django.db import migrations, models

FILL = """INSERT INTO diagnostics_sessionday (project_id, at, user_id, session_id,
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
    cost_usd, estimated_usd, queries, costed_queries, estimated_queries)
SELECT project_id, at, user_id, session_id,
    sum(input_tokens), sum(output_tokens), sum(cache_read_tokens), sum(cache_write_tokens),
    sum(cost_usd), sum(estimated_usd), sum(queries), sum(costed_queries), sum(estimated_queries)
FROM diagnostics_sessionusage GROUP BY 1, 2, 3, 4"""


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0001_initial"),
        ("diagnostics", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="SessionDay",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("user_id", models.CharField(max_length=200)),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cache_read_tokens", models.BigIntegerField()),
                ("cache_write_tokens", models.BigIntegerField()),
                ("cost_usd", models.DecimalField(decimal_places=12, max_digits=32)),
                ("estimated_usd", models.DecimalField(decimal_places=12, max_digits=32)),
                ("queries", models.BigIntegerField()),
                ("costed_queries", models.BigIntegerField()),
                ("estimated_queries", models.BigIntegerField()),
            ],
        ),
        migrations.AddIndex(
            model_name="receipt",
            index=models.Index(
                condition=models.Q(("status__in", ["warning", "error"])),
                fields=["status"],
                name="receipt_trouble",
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(("status__in", ["warning", "error"])),
                fields=["status", "at", "id"],
                name="tool_call_trouble",
            ),
        ),
        migrations.AddField(
            model_name="sessionday",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="core.project",
            ),
        ),
        migrations.AddField(
            model_name="sessionday",
            name="session",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="core.session"
            ),
        ),
        migrations.AddConstraint(
            model_name="sessionday",
            constraint=models.UniqueConstraint(
                fields=("project_id", "at", "user_id", "session_id"),
                name="one_sessionday",
                nulls_distinct=False,
            ),
        ),
        migrations.RunSQL(FILL, migrations.RunSQL.noop),
    ]
