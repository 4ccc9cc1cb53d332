"""Sessions and caching for web frameworks: see `django`, `flask` and `asgi` in this package."""
