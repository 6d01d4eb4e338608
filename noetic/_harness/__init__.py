"""The harness: it puts a run together."""
