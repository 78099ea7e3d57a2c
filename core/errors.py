"""The exceptions that users see."""


class AmlbaseError(Exception):
    """An error that the user can correct. The command line prints its message without a traceback."""


class CorruptArtifactError(AmlbaseError):
    """A stored directory fails its checksums or its schema."""
