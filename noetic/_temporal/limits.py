"""How a run keeps inside what a Temporal server allows."""

from dataclasses import dataclass

from noetic._values import bounds
from noetic._values.bounds import Duration


@dataclass(frozen=True, slots=True, kw_only=True)
class TemporalLimits:
    """What one run may ask of Temporal. The defaults fit a server's default limits.

    Attributes:
        history_events: Continue as new once the history has grown by this many events.
        history_bytes: Or once it has grown by this many bytes.
        drain_timeout: How long new effects are held back for those in flight to end first. After
            the fourth try the run goes on without them, and they run again.
        payload_bytes: A larger message is compressed, and goes in pieces of this size.
        stored_bytes: The most JSON that one message, or all of a run's records, may come to.
        activities: How many of the run's effects may be in flight at once.
        heartbeat_timeout: A worker that is silent for this long is taken for dead.
        lost_workers: How often one effect may lose its worker before its step fails.
    """

    history_events: int = 8_000
    history_bytes: int = 6_000_000
    drain_timeout: Duration = 300.0
    payload_bytes: int = 500_000
    stored_bytes: int = 24_000_000
    activities: int = 200
    heartbeat_timeout: Duration = 30.0
    lost_workers: int = 10

    def __post_init__(self) -> None:
        for name in ("history_events", "history_bytes", "payload_bytes", "stored_bytes"):
            bounds.count(getattr(self, name), name)
        bounds.count(self.activities, "activities")
        bounds.count(self.lost_workers, "lost_workers")
        for name in ("drain_timeout", "heartbeat_timeout"):
            object.__setattr__(self, name, bounds.seconds(getattr(self, name), name))
