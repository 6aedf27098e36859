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
    ]
