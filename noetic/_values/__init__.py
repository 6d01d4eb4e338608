"""Values and protocols: everything that the other levels pass to one another."""
