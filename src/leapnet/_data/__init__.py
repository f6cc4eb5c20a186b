"""Users' tables and outcomes as validated arrays."""
