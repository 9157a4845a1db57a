"""What a table of cells says about its strategies, with the prompt as the unit of evidence."""
