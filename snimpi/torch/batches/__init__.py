"""Mini-batches of sampled neighbourhoods, as PyG's scripts train on."""
