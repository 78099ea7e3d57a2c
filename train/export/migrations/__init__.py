"""Backward compatibility with the stores and exports of released versions."""
