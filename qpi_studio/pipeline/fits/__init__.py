"""The fits that a recipe can hold."""
