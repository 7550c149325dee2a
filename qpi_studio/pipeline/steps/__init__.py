"""Every step that a recipe can hold."""
