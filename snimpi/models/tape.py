"""The backward pass, as the forward pass writes it down."""

from collections.abc import Callable

from snimpi.backends.base import Array

# From the gradient of its result, a step overwrites those of its weights, and returns that of its
# inputs, or None for the features. It owns what has been saved for it.
Tape = list[Callable[[Array], Array]]


def unwind(tape: Tape, gradient: Array) -> Array:
    while tape:  # a step's saved rows and its gradient go back to the pool as soon as it is done
        gradient = tape.pop()(gradient)
    return gradient
