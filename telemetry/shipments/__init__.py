"""Core's side of log shipping."""
