"""How much of a conversation a model is sent."""


class Projection:
    """A bound on the tokens of a request."""
