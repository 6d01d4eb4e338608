"""Steps: the frozen dataclasses and their builders. Nothing here does I/O."""
