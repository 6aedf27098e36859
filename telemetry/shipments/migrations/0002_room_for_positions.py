from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("shipments", "0001_initial")]

    # Each shipment changes its sources' positions. With spare room in their pages, no index is touched.
    operations = [
        migrations.RunSQL("ALTER TABLE shipments_sourcemark SET (fillfactor = 30)", migrations.RunSQL.noop)
    ]
