"""One protocol each, translated to and from the model. They do not import each other."""
