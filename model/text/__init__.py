"""Finding items by their text, with tantivy."""
