"""One module or package per remedy. They do not import each other."""
