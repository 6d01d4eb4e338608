"""Stores for the `Index` that `rag_agent` searches."""
