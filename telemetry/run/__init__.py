"""`sandscope run`: a local command as a watched session.

`command` and what it imports run beside the user's program, and load no Django. `sessions`, `views`, `urls`
and `tasks` are Core's side.
"""
