"""Locust users that check their answers, and a runner that aims them at real servers on loopback."""
