"""External predictions: reading their files, and matching them to the test rows."""
