"""An evaluation, for a terminal and as a web page."""
