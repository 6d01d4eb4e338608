"""OpenTelemetry spans for runs, steps, model calls and tools. It needs the `otel` extra."""

from noetic._otel.tracing import Tracing

__all__ = ["Tracing"]
