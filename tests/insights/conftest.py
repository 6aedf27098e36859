from tests.telemetry.rig import clock, fleet

__all__ = ["clock", "fleet"]
