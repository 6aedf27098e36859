from django.dispatch import Signal

# node: Node, host: telemetry.node.protocol.Host. Sent in the transaction that stores the heartbeat.
heartbeat_received = Signal()
