"""The vendor's helpers, which some programs import."""
