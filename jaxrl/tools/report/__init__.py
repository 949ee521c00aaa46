"""The HTML page that compares run folders. It reads only their plain files."""
