"""The routes, by what they are about. Each calls the SDK, and fills a template."""
