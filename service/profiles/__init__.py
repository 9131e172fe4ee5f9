"""What is kept of users beside their histories: their attributes, and the lists that they were shown."""
