"""Users' tables, read as columns."""
