"""What `Propagation` rests on: it picks a route, and returns that route's operator."""
