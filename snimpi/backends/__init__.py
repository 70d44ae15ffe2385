"""The same operations on each kind of device."""
