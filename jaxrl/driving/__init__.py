"""What `Trainer` does: plans the members of a run, and drives them batch by batch."""
