"""The choice of each weight's encoding."""
