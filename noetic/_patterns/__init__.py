"""Standard agent patterns, written on the public API alone."""
