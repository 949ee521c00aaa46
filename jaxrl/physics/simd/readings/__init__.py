"""What a step returns beside the state: the fields in `derived`, of which `sensors` fill one."""
