"""Finding users' best items. Each scorer gives the list that `plain` does, or nearly that list, sooner."""
