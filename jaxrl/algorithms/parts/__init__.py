"""What the algorithms are made of. `jaxrl.parts` exports it to users."""
