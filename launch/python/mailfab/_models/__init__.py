"""Hosts models for the camera engine. Importing this imports no framework."""
