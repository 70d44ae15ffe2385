"""A trained built-in model as a module of PyG layers."""
