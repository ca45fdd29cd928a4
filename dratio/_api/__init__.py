"""The public classes and functions. They check their arguments and call the layers below."""
