"""What can be done with one user as a whole: reading their data and threads, merging and erasing."""
