"""The routes, as typed functions. A docstring goes into the OpenAPI document."""
