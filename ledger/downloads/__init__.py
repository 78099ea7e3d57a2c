"""Downloading and verifying the published AMLworld files."""
