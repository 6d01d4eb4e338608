"""The `noetic` command."""
