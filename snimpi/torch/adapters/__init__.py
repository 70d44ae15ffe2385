"""Makes PyG's layers reach across the ranks."""
