"""Routes, streams, and the policies that decide what travels on them."""
