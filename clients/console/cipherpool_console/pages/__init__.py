"""The console's routes, grouped by topic. Each calls the SDK, and fills a template."""
