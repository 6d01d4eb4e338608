"""The built-in context layers, and the stores."""
