"""One module for each group of commands. torch is imported only once a command needs it."""
