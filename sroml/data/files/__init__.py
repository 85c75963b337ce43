"""What the readers share: from a file to cells, and from cells to dates, numbers and a table."""
