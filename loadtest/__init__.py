"""Locust users that check their answers, and a runner that aims them at servers that it starts."""
