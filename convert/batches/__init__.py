"""Converting many models into a mirror of their folders."""
