"""How core tells higher apps. Each is sent inside the transaction that makes the change.

Deletions need none: rows go by their foreign keys, and Django's `pre_delete` covers the rest.
"""

from django.dispatch import Signal

# key: Key. Streams that it opened must end.
key_revoked = Signal()
# node: Node. Its connection must end.
node_removed = Signal()
# app: App. It was made, or its settings, hosts or lifecycle changed.
app_changed = Signal()
# instance: Instance, previous_state: str | None (None when it is new)
instance_changed = Signal()
# allocation: Allocation, previous_state: str | None (None when it is new)
allocation_changed = Signal()
# allocation: Allocation, source: Session. Both sessions are locked, and the source is deleted next.
allocation_moved = Signal()
# node: Node, name: str. Sent before its transaction: what is stored of the name's holders must be current.
name_registering = Signal()
# account: Account. Its plan or balance was changed by an operator.
account_changed = Signal()
# event: Event
event_emitted = Signal()
# sessions: QuerySet[Session]. Each receiver returns the ids of those that it still holds data for.
sessions_expiring = Signal()
