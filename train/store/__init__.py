"""A content-addressed cache of artifact directories. It knows no model or dataset."""
