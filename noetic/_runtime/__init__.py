"""The interpreter, and what a run is made of."""
