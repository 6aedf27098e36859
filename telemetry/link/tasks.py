from core import discovery
from core.schedule import every


@every(3600)
def expire_discovered_sessions() -> None:
    discovery.expire_sessions()
