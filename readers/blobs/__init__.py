"""Ranges of bytes: local files, archive members, inflation and checksums."""
