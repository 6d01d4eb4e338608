"""`noetic demo`: support messages, triaged on this machine."""
