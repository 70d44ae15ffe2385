"""Memory and time estimates, and checks of the machine."""
