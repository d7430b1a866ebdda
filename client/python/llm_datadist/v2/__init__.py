"""The cache-manager mode."""
