"""What a shop says of its items beyond titles and categories, and the filters that pick items by it."""
