"""Decide what is owed: save schedules, replan them, and scan for occurrences that are due."""
