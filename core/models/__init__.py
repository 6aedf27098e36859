from core.models.accounts import Account, Charge, Key, Plan, Project
from core.models.apps import App, Instance, LogKeeping
from core.models.compute import Allocation, Dismissal, Node, Session
from core.models.records import AuditEntry, Event, Notice

__all__ = [
    "Account",
    "Allocation",
    "App",
    "AuditEntry",
    "Charge",
    "Dismissal",
    "Event",
    "Instance",
    "Key",
    "LogKeeping",
    "Node",
    "Notice",
    "Plan",
    "Project",
    "Session",
]
