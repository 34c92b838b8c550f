"""Typed expressions: their tree, their typing rules, their exact values and their wording."""
