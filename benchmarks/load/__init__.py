"""The parts of the speed benchmark: real servers, and wrk to load them."""
