"""Online estimators, one to a file, behind one contract."""
