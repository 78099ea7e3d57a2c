"""The export format: its layout and manifest, and building, writing, reading and scoring an export."""
