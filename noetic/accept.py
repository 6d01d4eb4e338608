"""Ways for `ask` and `review` to judge a person's answer."""

from noetic._steps.accept import Accept, any_of, check, equals, from_mapping, judged, regex, typed

__all__ = ["Accept", "any_of", "check", "equals", "from_mapping", "judged", "regex", "typed"]
