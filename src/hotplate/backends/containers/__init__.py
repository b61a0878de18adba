"""What several backends need in order to give a sandbox its agent, its packages and its code."""
