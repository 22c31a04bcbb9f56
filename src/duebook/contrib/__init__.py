"""Duebook inside other frameworks."""
