"""Getting folders, uploads and spreadsheets into a collection."""
