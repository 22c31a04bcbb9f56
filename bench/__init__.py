"""Benchmarks of Duebook and of baseline tools. docs/performance.md describes the method."""
