from django.db import models

from core.models import Node


class Machine(models.Model):
    """A node that runs the gateway's machine role. The row stays while the node is offline."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True, related_name="+")
    # `host:port` as edges reach it.
    address = models.CharField(max_length=300)


class Edge(models.Model):
    """A node whose key an edge has used. Each has tokens of its own, which end with its key."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True, related_name="+")
