"""Fixtures for system tests only."""

from harness.array_fixtures import make_rig

__all__ = ["make_rig"]
