"""Ways of talking to what runs inside a sandbox. They do not import each other."""
