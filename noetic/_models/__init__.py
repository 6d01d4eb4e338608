"""Chat and embedding models: one file for each wire format and wrapper."""
