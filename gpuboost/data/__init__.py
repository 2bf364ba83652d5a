"""Users' tables and targets, and their binned form."""
