"""The mathematics, as torch modules. Training runs them, and the graphs in a bundle are exported from them."""
