"""What the commands tell people: their phrases, their tables and the HTML page."""
