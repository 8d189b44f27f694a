"""Reading and writing: files, spreadsheets, pickles, secrets, trust and the console."""
