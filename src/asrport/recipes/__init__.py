"""Recipes, and the steps that turn one into a bundle."""
